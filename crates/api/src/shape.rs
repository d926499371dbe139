//! Declares types with Kubernetes' JSON conventions, so that each field is written once.

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Declares camelCase structs. A plain field is left out when it is empty, as with Go's
/// `omitempty`. A field under `required` is always written and the CRD demands it.
macro_rules! shapes {
    ($(
        $(#[$attribute:meta])*
        struct $name:ident {
            $(required { $($(#[$required_attribute:meta])* $required:ident: $required_type:ty,)* })?
            $(optional { $($(#[$optional_attribute:meta])* $optional:ident: $optional_type:ty,)* })?
        }
    )*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        pub struct $name {
            $($(
                $(#[$required_attribute])*
                #[serde(default)]
                #[schemars(!default)]
                pub $required: $required_type,
            )*)?
            $($(
                $(#[$optional_attribute])*
                #[serde(default, skip_serializing_if = "crate::shape::is_default")]
                pub $optional: $optional_type,
            )*)?
        }
    )*};
}

/// Declares enums that are written as their variant's name. The `else` variant stands for an
/// absent or unfamiliar word, since tenants and other versions can write any.
macro_rules! words {
    ($(
        $(#[$attribute:meta])*
        enum $name:ident {
            $($(#[$variant_attribute:meta])* $variant:ident,)*
        } else { $(#[$other_attribute:meta])* $other:ident }
    )*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$variant_attribute])* $variant,)*
            $(#[$other_attribute])*
            #[default]
            #[serde(other)]
            $other,
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(self, f)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string"})
            }
        }
    )*};
}

pub(crate) use {shapes, words};
