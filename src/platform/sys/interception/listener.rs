//! Starting a command under the filter, and answering its calls.

use std::{
    fs, io,
    process::{Child, Command, Stdio},
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
};

use crossbeam_channel::{Receiver, Sender, bounded};

use super::{
    calls::{read_memory, touches_of},
    filter,
    line::Line,
    stand_in::{Readiness, readiness},
    touch::{Handler, Process, Verdict},
};

/// An older kernel cannot let a call go on, or does not say when the last process has ended.
const OLDEST_KERNEL: [u32; 2] = [5, 8];

pub struct Interception {
    line: Arc<Line>,
    commands: Sender<Command>,
    children: Receiver<io::Result<Child>>,
    /// The stand-in takes over for good when this closes.
    _leash: io::PipeWriter,
}

impl Interception {
    /// `stand_in` has to call [`super::stand_in`]. From now on this process inherits the orphans of what it starts,
    /// since many systems let only an ancestor look into a process.
    pub fn start(mut stand_in: Command, handler: impl Handler) -> io::Result<Self> {
        check_system()?;
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;

        // A filter binds only the thread that installs it.
        let ((installed, descriptor), (commands, to_start), (started, children)) = (bounded(1), bounded::<Command>(1), bounded(1));
        thread::Builder::new().name("launcher".into()).spawn(move || {
            let _ = installed.send(filter::install());
            to_start.iter().try_for_each(|mut command| started.send(command.spawn()))
        })?;
        let descriptor = descriptor.recv().map_err(io::Error::other)?.map_err(explained)?;

        let (page, (held, leash)) = (Line::new_page()?, io::pipe()?);
        let line = Arc::new(Line::new(descriptor, &page)?);
        stand_in.stdin(held).stdout(Stdio::from(line.descriptor.try_clone()?)).stderr(page).spawn()?;
        let own = line.clone();
        thread::Builder::new().name("listener".into()).spawn(move || listen(&own, handler))?;
        Ok(Self { line, commands, children, _leash: leash })
    }

    pub fn spawn(&self, command: Command) -> io::Result<Child> {
        self.commands.send(command).map_err(io::Error::other)?;
        self.children.recv().map_err(io::Error::other)?
    }

    /// How many calls went on unseen, because the listener was stopped or stuck.
    pub fn missed(&self) -> u64 {
        self.line.missed().load(Relaxed)
    }
}

fn listen(line: &Line, mut handler: impl Handler) {
    let pulse = || _ = line.pulses().fetch_add(1, Relaxed);
    loop {
        let Ok(call) = line.take_in_hand() else {
            if readiness(line, None) == Readiness::Ended {
                return;
            }
            continue;
        };
        let (process, mut verdict) = (Process(call.pid), Verdict::Allow);
        match touches_of(&call) {
            Ok(touches) => {
                let mut verdicts = touches.iter().map(|touch| handler.before(touch, process, &pulse));
                verdict = verdicts.find(|it| matches!(it, Verdict::Refuse)).unwrap_or(verdict);
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => handler.unseen(process),
            // It has ended, or has given an address that is none.
            Err(_) => {}
        }
        line.answer(call.id, &verdict);
    }
}

fn check_system() -> io::Result<()> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let version = release.split(|it: char| !it.is_ascii_digit()).map_while(|number| number.parse::<u32>().ok());
    if version.lt(OLDEST_KERNEL) {
        return Err(io::Error::other(format!("it needs Linux 5.8, and this is {release}")));
    }
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    if scope.trim() == "3" || (scope.trim() == "2" && !rustix::process::geteuid().is_root()) {
        return Err(io::Error::other("kernel.yama.ptrace_scope lets no process look into another"));
    }
    let (own, probe) = (Process(std::process::id()), 0_u8);
    if own.program() != std::env::current_exe().ok() || own.program().is_none() {
        return Err(io::Error::other("/proc does not show these processes"));
    }
    read_memory(own, (&raw const probe).expose_provenance() as u64, &mut [0])
        .map_err(|error| io::Error::other(format!("this sandbox does not allow process_vm_readv ({error})")))
}

fn explained(error: io::Error) -> io::Error {
    io::Error::other(match error.raw_os_error() {
        Some(libc::EBUSY) => "another listener watches this process already, such as an outer `run --everywhere`".to_owned(),
        _ => format!("the kernel or this container does not allow a seccomp listener ({error})"),
    })
}
