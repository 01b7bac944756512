"""A script that confines itself with Landlock and seccomp, and then becomes the command.

It imports only the standard library, and little of that, since every command waits for it.
"""

import ctypes
import os
import struct
import sys

signal = __import__("_signal")  # its wrapper takes 5 ms

# System call numbers on (x86_64, aarch64); None where the call does not exist.
_REFUSED = {
    "socket": (41, 198),
    "io_uring_setup": (425, 425),  # it can open sockets too
    "setsid": (112, 157),  # these two would leave the group that we end
    "setpgid": (109, 154),
    "truncate": (76, 45),  # older Landlock does not cover it
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
}
# Landlock does not cover metadata. These do nothing, since refusing them breaks copying tools.
_IGNORED = {
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "setxattrat": (463, 463),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "removexattrat": (466, 466),
}
_SOCKETPAIR, _CAPSET = (53, 199), (126, 91)
_MACHINES, _AUDIT_ARCH = ("x86_64", "aarch64"), (0xC000003E, 0xC00000B7)
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
_LIBC = ctypes.CDLL(None, use_errno=True)
_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 22, 36, 38


def _call(function: str, *arguments: object) -> int:
    longs = (ctypes.c_long(x) if isinstance(x, int) else x for x in arguments)
    result = int(getattr(_LIBC, function)(*longs))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _confine_files(rules: list[str]) -> None:
    version = _call("syscall", _CREATE_RULESET, None, 0, 1)
    everything = (1 << {1: 13, 2: 14}.get(version, 15)) - 1
    scope = 3 if version >= 6 else 0  # no signals or abstract sockets to the outside
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("QQQ", everything, 0, scope), 24, 0)
    rights = {
        "write": everything,
        "read": _EXECUTE | _READ_FILE | _READ_DIR,
        "list": _READ_DIR,
        "device": _READ_FILE | _WRITE_FILE,
    }
    given = ["read=/dev/stdin"] if os.path.isfile("/dev/stdin") else []  # a pipe needs no rule
    for rule in (*rules, *given, *(f"device={path}" for path in _DEVICES)):
        kind, _, path = rule.partition("=")
        fitting = -1 if os.path.isdir(path) else _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
        try:
            descriptor = os.open(path, os.O_PATH)
        except FileNotFoundError:  # deleted since its folder was listed
            continue
        allowed = struct.pack("=Qi", rights[kind] & fitting, descriptor)
        _call("syscall", _ADD_RULE, ruleset, 1, allowed, 0)
        os.close(descriptor)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _filter_calls(machine: int) -> None:
    load, mask, if_equal, if_at_least, answer = 0x20, 0x54, 0x15, 0x35, 0x06
    allow, ignore, refuse, kill = 0x7FFF0000, 0x50000, 0x50001, 0x80000000
    program = [(load, 0, 0, 4), (if_equal, 1, 0, _AUDIT_ARCH[machine]), (answer, 0, 0, kill)]
    program += [(load, 0, 0, 0), (if_at_least, 0, 1, 0x40000000), (answer, 0, 0, kill)]  # x32
    for calls, result in ((_REFUSED, refuse), (_IGNORED, ignore)):
        for numbers in calls.values():
            if (number := numbers[machine]) is not None:
                program += [(if_equal, 0, 1, number), (answer, 0, 0, result)]
    # A stream pair is only a pipe. A datagram pair could be aimed at any local socket.
    program += [(if_equal, 0, 4, _SOCKETPAIR[machine]), (load, 0, 0, 24), (mask, 0, 0, 0xF)]
    program += [(if_equal, 1, 0, 1), (answer, 0, 0, refuse), (answer, 0, 0, allow)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    _call(
        "prctl", _PR_SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0
    )


def _launch(rules: list[str], argv: list[str]) -> int:
    if sys.platform != "linux" or os.uname().machine not in _MACHINES:
        raise OSError("it needs Linux on x86_64 or aarch64")
    machine = _MACHINES.index(os.uname().machine)
    # This process stays outside, to end the whole group should harnessopt itself be killed.
    signal.signal(signal.SIGHUP, lambda *_: os.killpg(0, signal.SIGKILL))
    _call("prctl", _PR_SET_PDEATHSIG, signal.SIGHUP, 0, 0, 0)
    _call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # a container's init may reap no orphans
    if child := os.fork():
        while (ended := os.wait())[0] != child:
            pass
        status = os.waitstatus_to_exitcode(ended[1])
        return status if status >= 0 else 128 - status
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them
        signal.signal(number, signal.SIG_DFL)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _confine_files(rules)
    _call("syscall", _CAPSET[machine], struct.pack("Ii", 0x20080522, 0), bytes(24))
    _filter_calls(machine)
    os.execv(argv[0], argv)


if __name__ == "__main__":
    try:
        end = sys.argv.index("--")
        sys.exit(_launch(sys.argv[1:end], sys.argv[end + 1 :]))
    except OSError as error:
        sys.exit(f"cannot start Landlock: {error}")
