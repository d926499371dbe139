//! The system calls that a confined program may not make. They fail with `EPERM`.

use std::collections::BTreeMap;

use libc::c_long;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, sock_filter,
};

use crate::Grants;

const NEVER: &[c_long] = &[
    // Signals, and other ways into another process.
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_pidfd_send_signal,
    libc::SYS_pidfd_getfd,
    libc::SYS_ptrace,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
    libc::SYS_setpriority,
    libc::SYS_ioprio_set,
    // Leaving the process group, which is killed as one.
    libc::SYS_setsid,
    libc::SYS_setpgid,
    // What all processes of a user share.
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_keyctl,
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_msgget,
    libc::SYS_semget,
    libc::SYS_mq_open,
    // A ring makes calls that no filter sees.
    libc::SYS_io_uring_setup,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_unshare,
    libc::SYS_setns,
    libc::SYS_listen,
    // Landlock covers it only from Linux 6.2.
    libc::SYS_truncate,
];

/// Their first argument names a process, and 0 is the caller.
const ONLY_ON_ITSELF: [c_long; 5] = [
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
];

/// The bits of a socket's type that are not flags.
const TYPE_MASK: u64 = 0xf;

/// An argument's index, how it is compared, and with what.
type Test = (u8, SeccompCmpOp, i32);

pub(crate) fn filter(grants: &Grants) -> Result<BpfProgram, BackendError> {
    let mut denied: BTreeMap<_, _> = NEVER.iter().map(|&call| (call, Vec::new())).collect();
    let mut deny_if = |call, tests: &[Test]| {
        let condition = |(index, comparison, value): Test| {
            SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, value as u64)
        };
        let conditions = tests.iter().cloned().map(condition).collect::<Result<_, _>>()?;
        denied.entry(call).or_default().push(SeccompRule::new(conditions)?);
        Ok::<_, BackendError>(())
    };
    let has_flag = |index, flag: i32| (index, MaskedEq(flag as u64), flag);
    for call in ONLY_ON_ITSELF {
        deny_if(call, &[(0, Ne, 0)])?;
    }
    // One end of a datagram pair could send to any socket file.
    for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
        deny_if(libc::SYS_socketpair, &[(1, MaskedEq(TYPE_MASK), kind)])?;
    }
    deny_if(libc::SYS_socketpair, &[(0, Ne, libc::AF_UNIX)])?;
    deny_if(libc::SYS_socket, &[(0, Ne, libc::AF_INET)])?;
    if grants.hosts.is_empty() {
        deny_if(libc::SYS_socket, &[(0, Eq, libc::AF_INET)])?;
    } else {
        // Landlock sees only plain TCP that connects with `connect`.
        for bit in [2, 4, 8] {
            deny_if(libc::SYS_socket, &[has_flag(1, bit)])?;
        }
        deny_if(libc::SYS_socket, &[(2, Ne, 0), (2, Ne, libc::IPPROTO_TCP)])?;
        for (call, flags) in
            [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)]
        {
            deny_if(call, &[has_flag(flags, libc::MSG_FASTOPEN)])?;
        }
    }
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(denied, SeccompAction::Allow, refusal, architecture)?;
    Ok([refuse_x32(), filter.try_into()?].concat())
}

/// On x86-64 every call has a second number, with bit 30 set.
fn refuse_x32() -> BpfProgram {
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    vec![
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, 1 << 30),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
    ]
}
