//! Follows the ConfigMaps that hold an installation's settings.

use bulkhead_api::names::SETTINGS_CONFIG_MAPS;
use bulkhead_api::{Settings, StringMap};
use serde::Deserialize;

use crate::mirror::publish;
use crate::{Client, Followed, Mirror, Resource, Scope};

#[derive(PartialEq, Deserialize)]
struct ConfigMap {
    #[serde(default)]
    data: StringMap,
}

/// The settings in `control_namespace`. A ConfigMap that does not exist counts as empty.
pub async fn follow_settings(client: &Client, control_namespace: &str) -> Followed<Settings> {
    let [first, second] = SETTINGS_CONFIG_MAPS.map(|name| {
        let scope = Scope::all(Resource::CONFIG_MAPS).in_namespace(control_namespace).named(name);
        Mirror::<ConfigMap>::start(client, scope)
    });
    let (mut first, mut second) = tokio::join!(first, second);
    let control_namespace = control_namespace.to_owned();
    let merge = move |mirrors: [&Mirror<ConfigMap>; 2]| {
        let mut settings = Settings::new(&control_namespace, &[]);
        for mirror in mirrors {
            settings.data.extend(mirror.current().values().flat_map(|map| map.data.clone()));
        }
        settings
    };
    Followed::spawn(merge([&first, &second]), |sender| async move {
        loop {
            tokio::select! {
                () = first.changed() => {}
                () = second.changed() => {}
            }
            publish(&sender, merge([&first, &second]));
        }
    })
}
