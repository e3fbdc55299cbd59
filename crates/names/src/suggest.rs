//! Help with misspelt names.

/// The end of a message about an unknown `name`: the nearest of `known`, or else a list of them.
pub fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MOST_LISTED: usize = 12;
    let mut known: Vec<&str> = known.into_iter().collect();
    known.sort_unstable();
    known.dedup();
    let lower: String = name.to_lowercase().chars().take(200).collect();
    let distances = known.iter().map(|other| (strsim::osa_distance(&lower, &other.to_lowercase()), *other));
    match distances.min() {
        None => "there are none".into(),
        Some((distance, nearest)) if distance <= name.len().div_ceil(3) => {
            format!("did you mean `{nearest}`?")
        }
        Some(_) => {
            let more = if known.len() > MOST_LISTED { ", ..." } else { "" };
            known.truncate(MOST_LISTED);
            format!("choose from `{}`{more}", known.join("`, `"))
        }
    }
}
