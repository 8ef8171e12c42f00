//! A file that is rewritten in each call, on a small disk.

use anyhow::Result;

use crate::lab::{Lab, Source, output, program};

/// `$0` is wipsnap. It stops at the first snapshot that lacks its edit.
const SCRIPT: &str = r#"mkdir ../disk; mount -t tmpfs -o size=1g tmpfs ../disk; cd ../disk
    export WIPSNAP_HOME=$PWD/stores; git init -q project; cd project; echo data > .gitignore; "$0" snapshot > /dev/null
    hook() { echo '{"event":"'$1'-tool","tool":"Bash","call":"'$n'","command":"./train"}' | "$0" hook; }
    most=0
    for n in $(seq 200); do
        hook before; head -c 50M /dev/urandom > data; echo $n > source; hook after
        test "$("$0" cat latest source)" = $n
        used=$(df --output=used -BM . | tr -dc 0-9); most=$((used > most ? used : most))
    done
    sum=$(cksum < data); rm data; "$0" recover data > /dev/null; test "$(cksum < data)" = "$sum"
    kept=$("$0" list --json -- data | grep -o '"id":"[0-9a-f]*' | cut -c7- | while read id; do "$0" cat $id data > /dev/null 2>&1 && echo; done | wc -l)
    "$0" verify > /dev/null; echo "The disk had at most $most MB in use, and $kept snapshots still give the file.""#;

pub fn run() -> Result<()> {
    let lab = Lab::new()?;
    let tree = lab.plant("project", &Source::Generated(0))?;
    println!("\n## A churning file\n");
    print!("{}", output(tree.command("unshare").args(["-rm", "sh", "-ec", SCRIPT, &program()]))?);
    println!("Each of the 200 calls has its snapshot, and the newest version came back.");
    Ok(())
}
