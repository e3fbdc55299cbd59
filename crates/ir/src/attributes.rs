//! The attributes of a launch, and the settings of a kernel.

/// The launch attributes that a graph's kernel node can have. The numbers are `CUlaunchAttributeID`'s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Attribute {
    /// Memory that should stay in the L2 cache. Its first two words are an address.
    AccessWindow = 1,
    Cooperative = 2,
    Cluster = 4,
    ClusterScheduling = 5,
    Priority = 8,
    SyncDomainMap = 9,
    SyncDomain = 10,
    PreferredCluster = 11,
    DeviceUpdatable = 13,
    SharedCarveout = 14,
    NvlinkScheduling = 16,
}

impl Attribute {
    /// Every attribute. A driver or a GPU refuses those that it does not know.
    pub const ALL: [Self; 11] = [
        Self::AccessWindow,
        Self::Cooperative,
        Self::Cluster,
        Self::ClusterScheduling,
        Self::Priority,
        Self::SyncDomainMap,
        Self::SyncDomain,
        Self::PreferredCluster,
        Self::DeviceUpdatable,
        Self::SharedCarveout,
        Self::NvlinkScheduling,
    ];

    /// The attribute with the driver's number `id`.
    pub fn from_id(id: i32) -> Option<Self> {
        Self::ALL.into_iter().find(|attribute| *attribute as i32 == id)
    }
}

/// An attribute's value: the driver's 64-byte union.
pub type AttributeValue = [u32; 16];

/// The attributes of one launch whose values are not all zeros, in the order of their numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attributes(Vec<(Attribute, AttributeValue)>);

impl Attributes {
    /// The attributes that a recorded launch can have.
    pub fn new(cooperative: bool, cluster: Option<[u32; 3]>) -> Self {
        let mut attributes = Self::default();
        attributes.set(Attribute::Cooperative, &[cooperative.into()]);
        attributes.set(Attribute::Cluster, &cluster.unwrap_or_default());
        attributes
    }

    /// Sets the first words of an attribute's value, and clears the rest.
    pub fn set(&mut self, attribute: Attribute, words: &[u32]) {
        self.0.retain(|(own, _)| *own != attribute);
        if words.iter().any(|word| *word != 0) {
            let value = std::array::from_fn(|word| words.get(word).copied().unwrap_or(0));
            self.0.insert(self.0.partition_point(|(own, _)| *own < attribute), (attribute, value));
        }
    }

    /// An attribute's value, unless that is zeros.
    pub fn get(&self, attribute: Attribute) -> Option<&AttributeValue> {
        self.iter().find(|(own, _)| *own == attribute).map(|(_, value)| value)
    }

    /// Each attribute with its value.
    pub fn iter(&self) -> impl Iterator<Item = (Attribute, &AttributeValue)> {
        self.0.iter().map(|(attribute, value)| (*attribute, value))
    }

    /// Whether all the launch's blocks must be resident together.
    pub fn is_cooperative(&self) -> bool {
        self.get(Attribute::Cooperative).is_some()
    }

    /// The blocks in a cluster, if the launch has clusters.
    pub fn cluster(&self) -> Option<[u32; 3]> {
        self.get(Attribute::Cluster).map(|value| [value[0], value[1], value[2]])
    }

    /// Where the access policy window starts, if there is one.
    pub fn window_start(&self) -> Option<u64> {
        self.get(Attribute::AccessWindow).map(|value| u64::from(value[0]) | u64::from(value[1]) << 32)
    }

    /// Moves the access policy window to `address`.
    pub fn set_window_start(&mut self, address: u64) {
        let mut value = self.get(Attribute::AccessWindow).copied().unwrap_or_default();
        (value[0], value[1]) = (address as u32, (address >> 32) as u32);
        self.set(Attribute::AccessWindow, &value);
    }
}

/// The attributes of a kernel that a program can set. The numbers are `CUfunction_attribute`'s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Setting {
    MaxDynamicShared = 8,
    SharedCarveout = 9,
    ClusterWidth = 11,
    ClusterHeight = 12,
    ClusterDepth = 13,
    NonPortableCluster = 14,
    ClusterScheduling = 15,
}

impl Setting {
    /// Every setting.
    pub const ALL: [Self; 7] = [
        Self::MaxDynamicShared,
        Self::SharedCarveout,
        Self::ClusterWidth,
        Self::ClusterHeight,
        Self::ClusterDepth,
        Self::NonPortableCluster,
        Self::ClusterScheduling,
    ];

    /// The setting with the driver's number `id`.
    pub fn from_id(id: i32) -> Option<Self> {
        Self::ALL.into_iter().find(|setting| *setting as i32 == id)
    }
}
