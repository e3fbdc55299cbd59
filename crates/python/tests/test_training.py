"""Backward passes and optimisers under `graphed`, and the back end of `torch.compile`."""

import pytest
from graphed_checks import agrees, rand
from same import bits, replays

import graphlaunch as gl

torch = pytest.importorskip("torch")
nn = torch.nn


def test_a_result_that_autograd_follows_runs_plainly(place):
    model = nn.Linear(2, 1).to(place)
    fast = gl.graphed(model)
    with pytest.warns(gl.FallbackWarning, match="no_grad"):
        for _ in range(9):
            fast(torch.ones(2, device=place)).backward()
    assert model.bias.grad.item() == 9


def optimizer_for(place, model, name):
    # On the host, only the fused optimisers keep their counters where `host_torch` counts as the GPU.
    options = {"fused": True} if place == "cpu" else {}
    options |= {"momentum": 0.9} if name == "SGD" else {}
    return gl.torch.capturable(getattr(torch.optim, name)(model.parameters(), lr=0.01, **options))


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", ["Adam", "AdamW", "SGD"])
def test_training_with_a_scheduler_clipping_and_dropout(place, name, autocast):
    def case(wrap):
        model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(), nn.Linear(16, 3)).to(place)
        optimizer = optimizer_for(place, model, name)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 30)

        @wrap
        def train(x, y):
            optimizer.zero_grad()
            with torch.autocast(place, torch.bfloat16, enabled=autocast):
                loss = nn.functional.cross_entropy(model(x), y)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            return loss

        def call(_):
            loss = train(rand(place, 5, 8), torch.randint(3, (5,), device=place))
            scheduler.step()
            return loss, [(weight.detach() + 0, weight.grad) for weight in model.parameters()]

        return train, call

    agrees(place, case, 22)


def test_gradients_accumulate_over_calls(place):
    def case(wrap):
        model = nn.Linear(4, 2).to(place)
        optimizer = optimizer_for(place, model, "SGD")

        @wrap
        def train(x, is_last):
            model(x).square().mean().backward()
            if is_last:
                optimizer.step()
                optimizer.zero_grad()

        return train, lambda n: [train(rand(place, 3, 4), n % 3 == 2), model.weight.detach() + 0]

    agrees(place, case, 40, calls=60)


def test_an_optimiser_that_counts_on_the_host_names_its_remedy(place):
    model = nn.Linear(2, 1).to(place)
    optimizer = torch.optim.Adam(model.parameters())

    def train(x):
        model(x).sum().backward()
        optimizer.step()

    assert "gl.torch.capturable" in gl.why(train, rand(place, 2))


def test_the_back_end_of_torch_compile(place, monkeypatch):
    from graphlaunch.torch import _backend

    pieces = []
    monkeypatch.setattr(_backend, "Graphed", lambda function: pieces.append(gl.graphed(function)) or pieces[-1])
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh()).to(place)

    def function(x):
        x = model(x)
        torch._dynamo.graph_break()
        return model(x).sum()

    torch._dynamo.reset()
    fast = torch.compile(function, backend="graphlaunch")
    for _ in range(12):
        x = rand(place, 3, 4)
        results = [(loss := own(x), torch.autograd.grad(loss, list(model.parameters()))) for own in (function, fast)]
        assert bits(results[0]) == bits(results[1])
    assert len(pieces) == 4 and all(replays(piece) >= 7 for piece in pieces)


def test_training_under_torch_distributed(torch, tmp_path):
    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/group", rank=0, world_size=1)

    def case(wrap):
        model = nn.Linear(4, 2).cuda()
        optimizer = optimizer_for("cuda", model, "Adam")

        @wrap
        def train(x):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            for weight in model.parameters():
                torch.distributed.all_reduce(weight.grad, torch.distributed.ReduceOp.AVG)
            optimizer.step()

        return train, lambda _: [train(rand("cuda", 3, 4)), model.weight.detach() + 0]

    try:
        agrees("cuda", case, 20)
    finally:
        torch.distributed.destroy_process_group()


def test_distributed_data_parallel_runs_plainly_and_names_its_remedy(place, tmp_path):
    torch.distributed.init_process_group(
        "nccl" if place == "cuda" else "gloo", f"file://{tmp_path}/group", rank=0, world_size=1
    )

    def case(wrap):
        model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 2)).to(place)
        parallel = nn.parallel.DistributedDataParallel(model)
        optimizer = optimizer_for(place, model, "Adam")

        @wrap
        def train(x):
            optimizer.zero_grad()
            parallel(x).square().mean().backward()
            optimizer.step()

        return train, lambda _: [train(rand(place, 3, 4)), model[0].weight.detach() + 0]

    try:
        with pytest.warns(gl.FallbackWarning, match="`all_reduce` the gradients"):
            agrees(place, case, 0)
    finally:
        torch.distributed.destroy_process_group()
