pub struct Viewer;
impl Viewer {
    pub fn bind(_: crate::timeline::Project, _: Option<crate::timeline::Timeline>, _: u16) -> anyhow::Result<Self> {
        anyhow::bail!("x")
    }
    pub fn url(&self) -> String {
        String::new()
    }
    pub fn serve(self) -> anyhow::Result<()> {
        Ok(())
    }
}
