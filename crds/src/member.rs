//! A bundle's objects, whatever their kind.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::{ApiResource, ObjectMeta};

use crate::bundle::find;
use crate::{
    Bundle, CanaryConfig, Environment, Function, HTTPTrigger, KubernetesWatchTrigger, MessageQueueTrigger, TimeTrigger,
};

macro_rules! members {
    ($($kind:ident in $list:ident),*) => {
        /// A kind of object that a Release holds, and that a Repository applies.
        #[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
        pub enum Kind {
            $(#[doc = concat!("A [`", stringify!($kind), "`].")] $kind),*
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
        }

        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Member<'a> {
            $($kind(&'a $kind)),*
        }

        impl<'a> Member<'a> {
            /// The kind of the object.
            pub fn typed_kind(self) -> Kind {
                match self {
                    $(Self::$kind(_) => Kind::$kind),*
                }
            }

            /// The name of that kind.
            pub fn kind(self) -> &'static str {
                self.typed_kind().name()
            }

            pub fn json(self) -> serde_json::Value {
                let json = match self {
                    $(Self::$kind(object) => serde_json::to_value(object)),*
                };
                json.expect("resources have string keys only")
            }

            fn metadata(self) -> &'a ObjectMeta {
                match self {
                    $(Self::$kind(object) => &object.metadata),*
                }
            }
        }

        impl Bundle {
            /// Each comes after those that it refers to.
            pub fn members(&self) -> impl Iterator<Item = Member<'_>> {
                std::iter::empty()$(.chain(self.$list.iter().map(Member::$kind)))*
            }

            /// The one of the same kind and name.
            pub fn counterpart(&self, other: Member<'_>) -> Option<Member<'_>> {
                match other {
                    $(Member::$kind(_) => find(&self.$list, other.name()).map(Member::$kind)),*
                }
            }
        }
    };
}

members!(
    Environment in environments,
    ConfigMap in config_maps,
    Function in functions,
    HTTPTrigger in http_triggers,
    TimeTrigger in time_triggers,
    MessageQueueTrigger in message_queue_triggers,
    KubernetesWatchTrigger in watch_triggers,
    CanaryConfig in canary_configs
);

impl<'a> Member<'a> {
    pub fn name(self) -> &'a str {
        self.metadata().name.as_deref().unwrap_or_default()
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.name())
    }
}
