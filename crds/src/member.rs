//! The one list of kinds, and the types that follow from it: [`Kind`], [`Member`], [`OwnedMember`] and [`Bundle`].
//!
//! The list is the call of `members!` at the end. What differs between kinds is in each one's [`Deployable`].

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Resource;
use kube::core::{ApiResource, ObjectMeta};
use schemars::{Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::definitions::Definition;
use crate::deployable::Deployable;
use crate::validate::{Validate, Violations};
use crate::*;

macro_rules! members {
    (
        in_release: [$($kind:ident in $list:ident,)*],
        outside_release: [$($other:ident,)*],
    ) => {
        /// A kind of object that a Release holds, and that a Repository applies.
        #[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
        pub enum Kind {
            $(#[doc = concat!("The kind of [`", stringify!($kind), "`].")] $kind),*
        }

        impl Kind {
            /// Every kind, each after those that it refers to.
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            /// Its name in a manifest.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => stringify!($kind)),*
                }
            }

            /// Where the API server keeps it.
            pub fn resource(self) -> ApiResource {
                match self {
                    $(Self::$kind => ApiResource::erase::<$kind>(&())),*
                }
            }

            /// The JSON schema of its Rust type.
            pub fn schema(self, generator: SchemaGenerator) -> Schema {
                match self {
                    $(Self::$kind => generator.into_root_schema_for::<$kind>()),*
                }
            }

            /// The field that names the object under which `meitner status` shows one of this kind.
            pub fn parent(self) -> Option<ParentField> {
                match self {
                    $(Self::$kind => <$kind as Deployable>::PARENT),*
                }
            }

            /// Whether a manifest of this kind has all that it needs to stand by itself, as a patch does not.
            pub fn is_complete(self, manifest: &Value) -> bool {
                match self {
                    $(Self::$kind => <$kind as Deployable>::is_complete(manifest)),*
                }
            }

            /// Reads an object of this kind.
            pub fn parse<'de, D: Deserializer<'de>>(self, manifest: D) -> Result<OwnedMember, D::Error> {
                match self {
                    $(Self::$kind => Box::deserialize(manifest).map(OwnedMember::$kind)),*
                }
            }
        }

        /// A borrowed object of any [`Kind`].
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Member<'a> {
            $(#[doc = concat!("One [`", stringify!($kind), "`].")] $kind(&'a $kind)),*
        }

        impl<'a> Member<'a> {
            /// The kind of the object.
            pub fn typed_kind(self) -> Kind {
                match self {
                    $(Self::$kind(_) => Kind::$kind),*
                }
            }

            /// The object as a manifest.
            pub fn json(self) -> Value {
                let json = match self {
                    $(Self::$kind(object) => serde_json::to_value(object)),*
                };
                json.expect("resources have string keys only")
            }

            /// The object's metadata.
            pub fn metadata(self) -> &'a ObjectMeta {
                match self {
                    $(Self::$kind(object) => &object.metadata),*
                }
            }

            /// The fields that are set and have no effect, as dotted paths below `spec`.
            pub fn ignored_fields(self) -> Vec<&'static str> {
                match self {
                    $(Self::$kind(object) => Deployable::ignored_fields(object)),*
                }
            }

            /// The functions that the object calls.
            pub fn calls(self) -> Vec<FunctionCall<'a>> {
                match self {
                    $(Self::$kind(object) => Deployable::calls(object)),*
                }
            }

            /// The Workflows that the object starts runs of.
            pub fn starts(self) -> Vec<WorkflowStart<'a>> {
                match self {
                    $(Self::$kind(object) => Deployable::starts(object)),*
                }
            }
        }

        impl Validate for Member<'_> {
            fn check(&self, found: &mut Violations) {
                match self {
                    $(Self::$kind(object) => object.check(found)),*
                }
            }
        }

        /// An owned object of any [`Kind`].
        #[derive(Clone, Debug, PartialEq)]
        pub enum OwnedMember {
            $(#[doc = concat!("One [`", stringify!($kind), "`].")] $kind(Box<$kind>)),*
        }

        impl OwnedMember {
            /// Borrows the object.
            pub fn as_member(&self) -> Member<'_> {
                match self {
                    $(Self::$kind(object) => Member::$kind(object)),*
                }
            }

            /// Fills in what a manifest may leave out. The object must already be in the Repository's namespace.
            pub fn normalize(&mut self) {
                match self {
                    $(Self::$kind(object) => object.normalize()),*
                }
            }
        }

        /// The resources of one commit.
        ///
        /// Every list is sorted by name, and every object is in the Repository's namespace. Call [`Bundle::sort`] after
        /// filling one in. A Function whose spec named another namespace keeps that name in the annotation
        /// [`names::PATH_NAMESPACES`].
        #[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct Bundle {
            $(
                #[doc = concat!("Every [`", stringify!($kind), "`] of the commit.")]
                #[serde(skip_serializing_if = "is_left_out")]
                pub $list: Vec<$kind>,
            )*
            /// The names of its Packages. They are immutable objects of their own, which Releases share.
            pub packages: Vec<String>,
            /// The commits that `type: git` sources resolved to.
            pub sources: Vec<PinnedSource>,
            /// The images that its built-in runtimes had when the commit was read, by the runtime's name.
            #[serde(skip_serializing_if = "is_default")]
            pub runtimes: BTreeMap<String, RuntimeImages>,
            /// The `uid` of the DeploymentConfig, by which objects of `fission spec apply` are adopted.
            #[serde(skip_serializing_if = "is_default")]
            pub deployment_uid: String,
            /// The Secrets from Git that its objects use, encrypted.
            #[serde(skip_serializing_if = "is_default")]
            pub secrets: Vec<secret::EncryptedSecret>,
            /// The functions that are called before it gets traffic.
            #[serde(skip_serializing_if = "is_default")]
            pub gates: Gates,
        }

        impl Bundle {
            /// Every object, by kind in the order of [`Kind::ALL`], so that each comes after those that it refers to.
            pub fn members(&self) -> impl Iterator<Item = Member<'_>> {
                std::iter::empty()$(.chain(self.$list.iter().map(Member::$kind)))*
            }

            /// Looks an object up by kind and name.
            pub fn member(&self, kind: Kind, name: &str) -> Option<Member<'_>> {
                match kind {
                    $(Kind::$kind => find(&self.$list, name).map(Member::$kind)),*
                }
            }

            /// Adds an object at the end of its kind's list.
            pub fn push(&mut self, member: OwnedMember) {
                match member {
                    $(OwnedMember::$kind(object) => self.$list.push(*object)),*
                }
            }

            /// Sorts every list by name, which lookups and the digest depend on.
            pub fn sort(&mut self) {
                $(self.$list.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));)*
                self.packages.sort();
                self.packages.dedup();
            }

            /// Moves everything to a preview's namespace, and leaves out what would act on anything outside it.
            pub fn into_preview(self, scope: &PreviewScope) -> Self {
                Self {
                    $($list: list_for_preview(self.$list, scope),)*
                    packages: self.packages,
                    sources: self.sources,
                    runtimes: self.runtimes,
                    deployment_uid: String::new(),
                    secrets: self.secrets,
                    // Nothing shows that the data which they would change is not production's.
                    gates: Gates { before: Vec::new(), checks: self.gates.checks },
                }
            }
        }

        /// The definition of every custom kind.
        pub(crate) fn all_definitions() -> impl Iterator<Item = Definition> {
            [$(<$kind as Deployable>::definition(),)* $(Some($other::definition()),)*].into_iter().flatten()
        }
    };
}

impl Kind {
    /// The kind that has this name in a manifest.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name() == name)
    }

    /// Whether it is a custom resource, and so has a `spec` and a `status`.
    pub fn is_custom(self) -> bool {
        [FISSION_GROUP, MEITNER_GROUP].contains(&self.resource().group.as_str())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl<'a> Member<'a> {
    /// The name of the object's kind.
    pub fn kind(self) -> &'static str {
        self.typed_kind().name()
    }

    /// The name of the object.
    pub fn name(self) -> &'a str {
        self.metadata().name.as_deref().unwrap_or_default()
    }
}

impl Bundle {
    /// This bundle's object of the same kind and name as `other`.
    pub fn counterpart(&self, other: Member<'_>) -> Option<Member<'_>> {
        self.member(other.typed_kind(), other.name())
    }
}

/// Looks a name up in a sorted list.
pub fn find<'a, K: Resource>(objects: &'a [K], name: &str) -> Option<&'a K> {
    let index = objects.binary_search_by(|object| object.meta().name.as_deref().cmp(&Some(name))).ok()?;
    objects.get(index)
}

fn list_for_preview<K: Deployable + Resource>(objects: Vec<K>, scope: &PreviewScope) -> Vec<K> {
    let mut kept = Vec::from_iter(objects.into_iter().filter_map(|object| object.for_preview(scope)));
    for object in &mut kept {
        object.meta_mut().namespace = Some(scope.namespace.clone());
    }
    kept
}

/// Whether a list is left out of a bundle's JSON. An empty one is, so that a new kind changes no digest.
fn is_left_out<K: Resource<DynamicType = ()>>(objects: &[K]) -> bool {
    /// The kinds that stored bundles name even when they have none. This list never grows.
    const ALWAYS_STORED: [&str; 8] = [
        "Environment",
        "ConfigMap",
        "Function",
        "HTTPTrigger",
        "TimeTrigger",
        "MessageQueueTrigger",
        "KubernetesWatchTrigger",
        "CanaryConfig",
    ];
    objects.is_empty() && !ALWAYS_STORED.contains(&K::kind(&()).as_ref())
}

members! {
    // Each kind comes after those that it refers to, and is followed by its field in `Bundle`. The fields' names and
    // their order among each other are part of every stored digest.
    in_release: [
        Environment in environments,
        ConfigMap in config_maps,
        Function in functions,
        HTTPTrigger in http_triggers,
        TimeTrigger in time_triggers,
        MessageQueueTrigger in message_queue_triggers,
        KubernetesWatchTrigger in watch_triggers,
        CanaryConfig in canary_configs,
        Workflow in workflows,
        WorkflowRun in workflow_runs,
    ],
    // These need only a `definition()`.
    outside_release: [
        Package,
        Repository,
        Preview,
        Release,
        ReleasePart,
        FissionTenant,
    ],
}
