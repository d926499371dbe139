//! Where an Application's manifests come from, and how each tool renders them.

use std::collections::BTreeMap;

use crate::shape::shapes;
use crate::{FreeForm, IntOrString, NameValue, StringMap};

shapes! {
    /// A folder in a repository, or a chart.
    struct ApplicationSource {
        required {
            /// The URL of a Git repository, a Helm repository or an OCI artifact.
            #[serde(rename = "repoURL")]
            repo_url: String,
        }
        optional {
            /// The folder in the repository.
            path: String,
            /// A branch, tag, commit or version range. Empty means `HEAD`.
            target_revision: String,
            /// Only tags with this prefix count for a version range.
            tag_prefix: String,
            /// The name of a chart in a Helm repository.
            chart: String,
            /// Lets other sources read this one's files as `$REF/...`.
            r#ref: String,
            /// A name for people.
            name: String,
            /// Options for plain manifests and Jsonnet.
            directory: Option<Box<DirectorySource>>,
            /// Options for Helm.
            helm: Option<Box<HelmSource>>,
            /// Options for Kustomize.
            kustomize: Option<Box<KustomizeSource>>,
            /// Options for a config management plugin.
            plugin: Option<Box<PluginSource>>,
        }
    }

    /// Options for plain manifests and Jsonnet.
    struct DirectorySource {
        optional {
            /// Read the folders below `path` too.
            recurse: bool,
            /// Read only files that match this glob.
            include: String,
            /// Leave out files that match this glob.
            exclude: String,
            /// Read files whatever their names end in.
            disable_extension_filter: bool,
            /// Options for Jsonnet files.
            jsonnet: JsonnetOptions,
        }
    }

    /// Options for Jsonnet files.
    struct JsonnetOptions {
        optional {
            /// Values for `std.extVar`.
            ext_vars: Vec<JsonnetVariable>,
            /// Top-level arguments.
            tlas: Vec<JsonnetVariable>,
            /// Folders to import from, relative to the repository's root.
            libs: Vec<String>,
        }
    }

    /// A value handed to Jsonnet.
    struct JsonnetVariable {
        required {
            /// The variable's name.
            name: String,
            /// Its value.
            value: String,
        }
        optional {
            /// The value is Jsonnet code, not a string.
            code: bool,
        }
    }

    /// Options for Helm.
    struct HelmSource {
        optional {
            /// The release's name. The default is the app's.
            release_name: String,
            /// The release's namespace. The default is the destination's.
            namespace: String,
            /// Value files. Later ones win.
            value_files: Vec<String>,
            /// Skip value files that do not exist.
            ignore_missing_value_files: bool,
            /// Values as YAML text. They win over `valueFiles`.
            values: String,
            /// Values as an object. They replace `values`.
            values_object: Option<FreeForm>,
            /// Single values. They win over all others.
            parameters: Vec<HelmParameter>,
            /// Single values that are read from files.
            file_parameters: Vec<HelmFileParameter>,
            /// The major version of Helm, such as `v3`.
            version: String,
            /// The Kubernetes version to render for. The default is the destination's.
            kube_version: String,
            /// The APIs to render for. The default is the destination's.
            api_versions: Vec<String>,
            /// Send the repository's credentials to every host of its charts.
            pass_credentials: bool,
            /// Leave out the chart's `crds` folder.
            skip_crds: bool,
            /// Do not check values against the chart's schema.
            skip_schema_validation: bool,
            /// Leave out the chart's tests.
            skip_tests: bool,
        }
    }

    /// One value, as with `helm --set`.
    struct HelmParameter {
        optional {
            /// The value's path.
            name: String,
            /// The value.
            value: String,
            /// Keep the value a string.
            force_string: bool,
        }
    }

    /// One value, as with `helm --set-file`.
    struct HelmFileParameter {
        optional {
            /// The value's path.
            name: String,
            /// The file that holds the value.
            path: String,
        }
    }

    /// Options for Kustomize.
    struct KustomizeSource {
        optional {
            /// Goes before each object's name.
            name_prefix: String,
            /// Goes after each object's name.
            name_suffix: String,
            /// The namespace of all objects.
            namespace: String,
            /// Image overrides, as `[OLD=]NEW[:TAG]`.
            images: Vec<String>,
            /// Replica overrides.
            replicas: Vec<KustomizeReplicas>,
            /// Labels for all objects.
            common_labels: StringMap,
            /// Let `commonLabels` replace the kustomization's own.
            force_common_labels: bool,
            /// Keep `commonLabels` out of selectors.
            label_without_selector: bool,
            /// Put `commonLabels` on templates even when they stay out of selectors.
            label_include_templates: bool,
            /// Annotations for all objects.
            common_annotations: StringMap,
            /// Let `commonAnnotations` replace the kustomization's own.
            force_common_annotations: bool,
            /// Expand build variables in `commonAnnotations`.
            common_annotations_envsubst: bool,
            /// Further patches.
            patches: Vec<KustomizePatch>,
            /// Further components.
            components: Vec<String>,
            /// Skip components that do not exist.
            ignore_missing_components: bool,
            /// A version of Kustomize that the administrator declared.
            version: String,
            /// The Kubernetes version for `helmCharts`.
            kube_version: String,
            /// The APIs for `helmCharts`.
            api_versions: Vec<String>,
        }
    }

    /// The replica count of one workload.
    struct KustomizeReplicas {
        required {
            /// The workload's name.
            name: String,
            /// The number of replicas.
            count: IntOrString,
        }
    }

    /// An entry of a kustomization's `patches`.
    struct KustomizePatch {
        optional {
            /// A file that holds the patch.
            path: String,
            /// The patch itself.
            patch: String,
            /// The objects to patch.
            target: Option<KustomizeTarget>,
            /// Switches such as `allowNameChange`.
            options: BTreeMap<String, bool>,
        }
    }

    /// Selects the objects that a patch changes.
    struct KustomizeTarget {
        optional {
            /// Their API group.
            group: String,
            /// Their API version.
            version: String,
            /// Their kind.
            kind: String,
            /// Their name.
            name: String,
            /// Their namespace.
            namespace: String,
            /// A selector on their labels.
            label_selector: String,
            /// A selector on their annotations.
            annotation_selector: String,
        }
    }

    /// Options for a config management plugin.
    struct PluginSource {
        optional {
            /// The plugin's name. Empty means the one that recognises the folder.
            name: String,
            /// Variables for the plugin.
            env: Vec<NameValue>,
            /// Parameters for the plugin.
            parameters: Vec<PluginParameter>,
        }
    }

    /// One parameter of a plugin.
    struct PluginParameter {
        optional {
            /// The parameter's name.
            name: String,
            /// Its value, if it is text.
            string: Option<String>,
            /// Its value, if it is a list.
            array: Option<Vec<String>>,
            /// Its value, if it is a map.
            map: Option<StringMap>,
        }
    }

    /// Manifests that a hydrator renders and pushes to a branch.
    struct SourceHydrator {
        required {
            /// What the hydrator renders.
            dry_source: FreeForm,
            /// Where the rendered manifests are synced from.
            sync_source: FreeForm,
        }
        optional {
            /// Where the hydrator pushes.
            hydrate_to: Option<FreeForm>,
        }
    }
}
