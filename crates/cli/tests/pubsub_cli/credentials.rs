//! Credentials over TLS, with every server on loopback and the metadata server left out.

use serde_json::json;

use crate::{
    place::{Front, Place},
    shell::{Shell, eventually},
};

struct Secured {
    shell: Shell,
    front: Front,
    place: Place,
}

impl Secured {
    fn new() -> Self {
        let (shell, place) = (Shell::new(), Place::local());
        let front = Front::start(&["--tls", shell.path("ca.pem").to_str().unwrap()]);
        shell.ok(&format!("ackline create '{}'", place.subscription("")));
        Self { shell, front, place }
    }

    fn log_in(&self, file: &str, refresh_token: &str) {
        let login = json!({
            "type": "authorized_user", "client_id": "dummy", "client_secret": "hunter2",
            "refresh_token": refresh_token, "token_uri": self.front.addresses["token_uri"],
        });
        self.shell.put(file, login.to_string());
    }

    /// A script that writes its standard input, with these variables.
    fn write(&self, variables: &str) -> String {
        format!(
            "unset GOOGLE_APPLICATION_CREDENTIALS SSL_CERT_DIR
             export HOME=$PWD NO_GCE_CHECK=true NO_PROXY=127.0.0.1 SSL_CERT_FILE=ca.pem {variables}
             ackline write '{}'",
            self.place.topic(&self.front.option())
        )
    }
}

#[test]
fn a_gcloud_login_is_found_and_a_lapsed_token_is_replaced_once() {
    let mut secured = Secured::new();
    secured.shell.ok("mkdir -p .config/gcloud");
    secured.log_in(".config/gcloud/application_default_credentials.json", "valid");
    let mut writing = secured.shell.start(&secured.write(""));
    secured.front.fail("Publish", "UNAUTHENTICATED", 1);
    writing.send("a\n");
    eventually("it is sent again", || secured.front.calls("Publish").len() == 2);
    let calls = secured.front.calls("Publish");
    assert_eq!([&calls[0]["token"], &calls[1]["token"]], ["Bearer token-0", "Bearer token-1"]);

    secured.front.fail("Publish", "UNAUTHENTICATED", -1);
    writing.send("b\n");
    writing.wait().expect(1, &["credentials were refused", "1 message confirmed"]);
    assert_eq!(secured.front.calls("Publish").len(), 4);
}

#[test]
fn missing_or_bad_credentials_fail_before_any_call_and_show_no_secret() {
    let mut secured = Secured::new();
    secured.log_in("revoked.json", "revoked-hunter2");
    secured.shell.put("broken.json", r#"{"type": "service_account", "client_email": ["hunter2"]}"#);
    for (file, cause) in [
        (None, "no Google credentials were found"),
        (Some("missing.json"), "missing.json"),
        (Some("broken.json"), "not a Google credentials file"),
        (Some("revoked.json"), "invalid_grant"),
    ] {
        let variable = file.map(|file| format!("GOOGLE_APPLICATION_CREDENTIALS={file}"));
        let ended = secured.shell.run(&secured.write(&variable.unwrap_or_default()));
        let said = ended.expect(1, &[cause, "gcloud auth application-default login"]).err;
        assert!(!said.contains("hunter2") && said.lines().count() == 1, "{said}");
    }
    assert_eq!(secured.front.rule(json!({})), json!([]));
}

#[test]
fn no_token_goes_to_a_server_whose_certificate_is_not_trusted() {
    let (mut secured, stranger) = (Secured::new(), Secured::new());
    secured.log_in("login.json", "valid");
    let variables = format!(
        "GOOGLE_APPLICATION_CREDENTIALS=login.json SSL_CERT_FILE={}",
        stranger.shell.path("ca.pem").display()
    );
    secured.shell.run(&(secured.write(&variables) + " --timeout 3s")).expect(1, &["certificate"]);
    assert_eq!(secured.front.rule(json!({})), json!([]));
}
