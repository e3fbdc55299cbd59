"""Batching a step function that exists already: `state` sees what it changes, `pattern` finds when that repeats,
`session` records and replays it, and `loop` decides."""
