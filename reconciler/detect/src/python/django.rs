//! Django projects, which manage.py and their settings describe.

use super::app::{App, Interface};
use crate::project::{Project, Result};
use crate::{path, text};

/// What a Django project's files say.
pub(super) struct Django {
    /// The directory of manage.py.
    pub directory: String,
    /// The name of the settings' module.
    module: String,
    /// The source of the settings, of all their files if they are a package.
    settings: String,
}

impl Django {
    /// The project whose manage.py is in the function's directory, or one level below it.
    pub fn find(project: &Project) -> Result<Option<Self>> {
        for directory in project.directories(project.directory, 1)? {
            let manage = project.text(&path::join(&directory, "manage.py"))?;
            let Some((_, rest)) = manage.split_once("DJANGO_SETTINGS_MODULE") else { continue };
            let Some(module) =
                text::quoted(rest.trim_start_matches(['"', '\'']).trim_start_matches([',', ']', '=', ' ', '\n']))
            else {
                continue;
            };
            let Some(stem) = path::resolve(&directory, &module.replace('.', "/")) else { continue };
            let mut settings = project.text(&format!("{stem}.py"))?;
            let package = if path::split(&stem).0.ends_with("settings") { path::split(&stem).0 } else { &stem };
            for name in project.file_names(package)?.iter().filter(|name| name.ends_with(".py")) {
                settings += &project.text(&path::join(package, name))?;
            }
            return Ok(Some(Self { module: module.to_owned(), directory, settings }));
        }
        Ok(None)
    }

    /// The value that the settings give to `name`, up to the end of its line.
    fn setting(&self, name: &str) -> Option<&str> {
        let mut lines = self.settings.lines().rev();
        lines.find_map(|line| Some(line.trim_start().strip_prefix(name)?.trim_start().strip_prefix('=')?.trim()))
    }

    /// The application that the settings name. Only projects that need ASGI name one for it.
    pub fn app(&self) -> App {
        let named = |setting| self.setting(setting).and_then(text::quoted).and_then(|path| path.rsplit_once('.'));
        let usual = format!("{}.wsgi", self.module.split('.').next().unwrap_or_default());
        let (interface, (module, name)) = match named("ASGI_APPLICATION") {
            Some(asgi) => (Interface::Asgi, asgi),
            None => (Interface::Wsgi, named("WSGI_APPLICATION").unwrap_or((&usual, "application"))),
        };
        App {
            interface,
            import_root: self.directory.clone(),
            module: module.to_owned(),
            name: name.to_owned(),
            is_factory: false,
            reason: format!("It is a Django project, whose application is {module}.{name}."),
        }
    }

    pub fn has_static_files(&self) -> bool {
        self.settings.contains("django.contrib.staticfiles")
    }

    pub fn collects_static_files(&self) -> bool {
        self.has_static_files() && self.setting("STATIC_ROOT").is_some()
    }

    pub fn uses_whitenoise(&self) -> bool {
        self.settings.contains("WhiteNoiseMiddleware")
    }

    /// A warning if the settings allow no host, as those of a new project do.
    pub fn hosts_warning(&self) -> Option<String> {
        let is_empty =
            self.settings.matches("ALLOWED_HOSTS").count() == 1 && self.setting("ALLOWED_HOSTS") == Some("[]");
        if !is_empty {
            return None;
        }
        let advice = "so Django answers 400 for every host but localhost: list the app's host names there";
        Some(format!("ALLOWED_HOSTS is empty in {}, {advice}", self.module))
    }
}
