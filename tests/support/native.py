import subprocess

from tests.support.processes import ROOT

NATIVE, RECORDER = ROOT / "tests" / "native", ROOT / "recorder"


def compile_c(output, *arguments, compiler="cc"):
    done = subprocess.run(
        [
            compiler,
            "-O2",
            "-Wall",
            "-Werror",
            f"-I{RECORDER}",
            "-o",
            str(output),
            *map(str, arguments),
            "-pthread",
        ],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return output


def compile_library(output, *arguments):
    return compile_c(
        output, "-shared", "-fPIC", f"-Wl,-soname,{output.name},-rpath,$ORIGIN,-z,now,-z,relro", *arguments
    )


def assert_compiles(includes, claims, *flags):
    source = includes + "\n" + "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    command = ["cc", "-fsyntax-only", f"-I{RECORDER}", *flags, "-x", "c", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
