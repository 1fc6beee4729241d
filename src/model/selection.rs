//! Parses GPU lists as users type them: `all`, `-1`, `4`, `2,3,0`, `0-4`, UUIDs, and mixtures.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Gpu, Uuid};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    /// The items keep the order in which they were given. An empty list selects all GPUs.
    items: Vec<Item>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Item {
    Indices(u32, u32),
    Uuid(String),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectionError {
    #[error("the GPU list is empty; write `all` to mean every GPU")]
    Empty,
    #[error(
        "{0:?} is no GPU index, range or UUID; write a list such as `all`, `0,2`, `0-3` or `GPU-…`"
    )]
    Malformed(String),
    #[error("the range {0}-{1} is reversed; write {1}-{0}")]
    Reversed(u32, u32),
    #[error("there is no GPU {0}; `nvidia-smi -L` lists this host's GPUs")]
    Missing(String),
}

impl Selection {
    /// Selects one GPU, whatever form its UUID has.
    pub fn only(gpu: &Uuid) -> Self {
        let items = vec![Item::Uuid(gpu.to_string())];
        Self { items }
    }

    pub fn is_all(&self) -> bool {
        self.items.is_empty()
    }

    pub fn contains(&self, gpu: &Gpu) -> bool {
        self.is_all() || self.items.iter().any(|item| item.matches(gpu))
    }

    /// Gives the selected GPUs, each once, in the order of the list. Each one named must exist.
    pub fn resolve(&self, gpus: &[Gpu]) -> Result<Vec<Gpu>, SelectionError> {
        if self.is_all() {
            return Ok(gpus.to_vec());
        }
        let mut chosen: Vec<Gpu> = Vec::new();
        let mut choose = |wanted: &Item| {
            let found = gpus.iter().find(|gpu| wanted.matches(gpu));
            let gpu = found.ok_or_else(|| SelectionError::Missing(wanted.to_string()))?;
            if !chosen.contains(gpu) {
                chosen.push(gpu.clone());
            }
            Ok(())
        };
        for item in &self.items {
            match *item {
                Item::Indices(first, last) => {
                    (first..=last).try_for_each(|index| choose(&Item::Indices(index, index)))?;
                }
                Item::Uuid(_) => choose(item)?,
            }
        }
        Ok(chosen)
    }
}

impl Item {
    fn matches(&self, gpu: &Gpu) -> bool {
        match self {
            Self::Indices(first, last) => (*first..=*last).contains(&gpu.index),
            Self::Uuid(uuid) => uuid.eq_ignore_ascii_case(gpu.uuid.as_str()),
        }
    }
}

impl FromStr for Item {
    type Err = SelectionError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let malformed = || SelectionError::Malformed(text.into());
        if let Some((prefix, id)) = text.split_at_checked(4)
            && prefix.eq_ignore_ascii_case("GPU-")
        {
            let valid =
                !id.is_empty() && id.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
            return valid.then(|| Self::Uuid(text.into())).ok_or_else(malformed);
        }
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let index = |digits: &str| digits.parse::<u32>().map_err(|_| malformed());
        // SystemDS lets a range end in a separator.
        match (index(first)?, index(last.trim_end_matches('-'))?) {
            (first, last) if first > last => Err(SelectionError::Reversed(first, last)),
            (first, last) => Ok(Self::Indices(first, last)),
        }
    }
}

impl FromStr for Selection {
    type Err = SelectionError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().trim_end_matches([',', ' ']) {
            "" => Err(SelectionError::Empty),
            "all" | "-1" => Ok(Self::default()),
            list => {
                let items = list.split(',').map(|item| item.trim().parse());
                Ok(Self {
                    items: items.collect::<Result<_, _>>()?,
                })
            }
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Indices(first, last) if first == last => write!(f, "{first}"),
            Self::Indices(first, last) => write!(f, "{first}-{last}"),
            Self::Uuid(uuid) => f.write_str(uuid),
        }
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_all() {
            return f.write_str("all");
        }
        let items: Vec<String> = self.items.iter().map(Item::to_string).collect();
        f.write_str(&items.join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn indices(list: &str) -> Result<Vec<u32>, SelectionError> {
        let gpu = |index| Gpu {
            index,
            uuid: format!("GPU-ab{index}").as_str().into(),
            name: String::new(),
            driver_version: String::new(),
            pci_bus_id: None,
            minor: None,
        };
        let gpus: Vec<Gpu> = (0..4).map(gpu).collect();
        let chosen = list.parse::<Selection>()?.resolve(&gpus)?;
        Ok(chosen.iter().map(|gpu| gpu.index).collect())
    }

    #[test]
    fn lists_keep_their_order_and_name_each_gpu_once() {
        let cases: [(&str, &[u32]); 8] = [
            (" -1 ", &[0, 1, 2, 3]),
            ("all", &[0, 1, 2, 3]),
            ("2,3,0", &[2, 3, 0]),
            ("0, 1 ,2, ", &[0, 1, 2]),
            ("1,1,0-1", &[1, 0]),
            ("+0-+2-", &[0, 1, 2]),
            ("3,0-1", &[3, 0, 1]),
            ("gpu-AB2,01", &[2, 1]),
        ];
        for (list, expected) in cases {
            assert_eq!(indices(list).as_deref(), Ok(expected), "{list}");
        }
    }

    #[test]
    fn a_bad_list_is_an_error_and_never_all_gpus() {
        assert_eq!(indices(" , "), Err(SelectionError::Empty));
        assert_eq!(indices("3-1"), Err(SelectionError::Reversed(3, 1)));
        assert_eq!(
            indices("0-4000000000"),
            Err(SelectionError::Missing("4".into()))
        );
        assert_eq!(
            indices("GPU-ab"),
            Err(SelectionError::Missing("GPU-ab".into()))
        );
        for list in [
            ",0", "0,,1", "0 - 2", "0-", "-2", "-1,0", "0--1", "0-1-2", "1.0", "0;1", "GPU-",
            "GPU-../x",
        ] {
            assert!(
                matches!(indices(list), Err(SelectionError::Malformed(_))),
                "{list}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_parses_prints_as_the_same_selection(text in "([0-9]{1,2}|[-, +é]|GPU-a){0,6}") {
            if let Ok(selection) = text.parse::<Selection>() {
                prop_assert_eq!(selection.to_string().parse(), Ok(selection));
            }
        }
    }
}
