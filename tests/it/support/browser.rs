//! Headless Chromium, driven through WebDriver.

use serde_json::{Value, json};

use super::{Run, Running, Sandbox, has_program, http, text, wait_for};

pub struct Browser {
    session: String,
    _driver: Running,
}

impl Browser {
    /// `None` where Chromium is not installed.
    pub fn open(sandbox: &Sandbox, url: &str) -> Option<Self> {
        if !has_program("chromedriver") {
            return None;
        }
        let port = http::free_port();
        let driver = sandbox.command("chromedriver").arg(format!("--port={port}")).start();
        driver.wait_for_line("started successfully");
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --window-size=1440,900";
        let mut flags: Vec<_> = flags.split(' ').map(str::to_owned).collect();
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".to_owned());
        flags.push(format!("--user-data-dir={}", sandbox.path("browser").display()));
        flags.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let wishes = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}});
        let sessions = format!("http://127.0.0.1:{port}/session");
        let id = text(&post(&sessions, &wishes).unwrap()["sessionId"]);
        let browser = Self { session: format!("{sessions}/{id}"), _driver: driver };
        browser.visit(url);
        Some(browser)
    }

    fn send(&self, command: &str, body: &Value) -> Result<Value, Value> {
        post(&format!("{}/{command}", self.session), body)
    }

    pub fn visit(&self, url: &str) {
        self.send("url", &json!({"url": url})).unwrap();
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.send("execute/sync", &json!({"script": format!("return {expression}"), "args": []})).unwrap_or_default()
    }

    /// The text of each element that `selector` matches right now.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let found =
            self.evaluate(&format!("[...document.querySelectorAll({})].map(it => it.textContent)", json!(selector)));
        serde_json::from_value(found).unwrap_or_default()
    }

    /// Waits for an element that matches `selector` and contains `part`, and returns its place among the matches.
    #[track_caller]
    pub fn see(&self, selector: &str, part: &str) -> usize {
        wait_for(&format!("{selector} with {part:?}"), || {
            self.texts(selector).iter().position(|text| text.contains(part))
        })
    }

    #[track_caller]
    pub fn click(&self, selector: &str, part: &str) {
        // The page may replace the element between finding and clicking it.
        wait_for(&format!("a click on {selector}"), || {
            let place = self.see(selector, part);
            let found = self.send("elements", &json!({"using": "css selector", "value": selector})).ok()?;
            let id = text(found[place].as_object()?.values().next()?);
            self.send(&format!("element/{id}/click"), &json!({})).ok()
        });
    }

    pub fn resize(&self, width: u32, height: u32) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.send("goog/cdp/execute", &json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": metrics}))
            .unwrap();
    }

    /// Waits for `expression` to be true.
    #[track_caller]
    pub fn expect(&self, expression: &str) {
        wait_for(expression, || (self.evaluate(expression) == true).then_some(()));
    }

    /// Waits until the page has stored and fetched all that it has begun to.
    #[track_caller]
    pub fn settle(&self) {
        self.expect("document.readyState == 'complete' && !document.querySelector('[aria-busy], [data-unsaved]')");
    }

    /// The text of each element that `selector` matches and that can be seen.
    pub fn visible(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        serde_json::from_value(
            self.evaluate(&format!("{all}.filter(it => it.checkVisibility()).map(it => it.textContent)")),
        )
        .unwrap_or_default()
    }

    pub fn screenshot(&self) -> Vec<u8> {
        let taken = self.send("goog/cdp/execute", &json!({"cmd": "Page.captureScreenshot", "params": {}})).unwrap();
        base64::Engine::decode(&base64::engine::general_purpose::STANDARD, text(&taken["data"])).unwrap()
    }

    pub fn press(&self, keys: &str) {
        let strokes: Vec<_> =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key}))).collect();
        self.send("actions", &json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]})).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        http::request("DELETE", &self.session, None, "");
    }
}

fn post(url: &str, body: &Value) -> Result<Value, Value> {
    let reply = http::request("POST", url, None, &body.to_string());
    let value = serde_json::from_str::<Value>(&reply.body).unwrap()["value"].take();
    if reply.status == 200 { Ok(value) } else { Err(value) }
}
