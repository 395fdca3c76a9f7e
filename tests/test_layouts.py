"""Each binary layout that we assume, against the header that defines it."""

import ctypes
import importlib.util
import re
import subprocess
from pathlib import Path

import pytest

from gputap.attach import control_file, loader
from gputap.attach.libraries import preload_library, recorder_library
from gputap.capture import decode_gpu, protocol
from tests.support.native import RECORDER, assert_compiles
from tests.support.processes import ROOT
from tests.support.torch_layout import assert_torch_layout

HEADERS = ROOT / ".venv" / "cuda-headers"


def snake_case(name):
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def test_python_mirrors_the_protocol():
    claims = [f"PROTOCOL_VERSION == {protocol.VERSION}", f"PROTOCOL_MAGIC == {control_file.MAGIC}ull"]
    for struct in vars(protocol).values():
        if isinstance(struct, type) and issubclass(struct, ctypes.Structure):
            name = f"struct {snake_case(struct.__name__)}"
            claims.append(f"sizeof({name}) == {ctypes.sizeof(struct)}")
            for field, kind in struct._fields_:
                if not field.startswith("to_"):
                    claims.append(f"offsetof({name}, {field}) == {getattr(struct, field).offset}")
                    claims.append(f"sizeof((({name} *)0)->{field}) == {ctypes.sizeof(kind)}")
    prefixes = {"Command": "COMMAND", "Option": "OPTION", "OpKind": "OP", "GpuKind": "GPU"}
    for enum, prefix in {**prefixes, "SourceState": "SOURCE", "Ending": "ENDING", "CuptiFate": "CUPTI"}.items():
        claims += [f"{prefix}_{name} == {int(value)}" for name, value in getattr(protocol, enum).__members__.items()]
    assert len(claims) > 150
    assert_compiles('#include "base.h"', claims)
    assert recorder_library().stat().st_size < loader.MAILBOX


GPU_FIELDS = {"start": "start", "end": "end", "device": "deviceId", "context": "contextId", "stream": "streamId"}
GPU_FIELDS |= {"correlation": "correlationId", "graph": "graphId", "kind": "kind"}
COPY_FIELDS = GPU_FIELDS | {
    "bytes": "bytes",
    "copy_kind": "copyKind",
    "source_kind": "srcKind",
    "target_kind": "dstKind",
}
RECORDS = {
    ("kernel_activity", "Kernel"): GPU_FIELDS
    | {"registers": "registersPerThread", "name": "name"}
    | {"static_shared": "staticSharedMemory", "dynamic_shared": "dynamicSharedMemory"}
    | {f"{shape}[{index}]": f"{shape}{axis}" for shape in ("grid", "block") for index, axis in enumerate("XYZ")},
    ("memcpy_activity", "Memcpy"): COPY_FIELDS,
    ("peer_copy_activity", "MemcpyPtoP"): COPY_FIELDS,
    ("memset_activity", "Memset"): GPU_FIELDS | {"bytes": "bytes", "target_kind": "memoryKind"},
    ("call_activity", "API"): {
        "id": "cbid",
        "start": "start",
        "end": "end",
        "tid": "threadId",
        "correlation": "correlationId",
    },
}
CONSTANTS = {
    **{f"ACTIVITY_{kind}": f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("MEMCPY", "MEMSET", "DRIVER", "RUNTIME")},
    "ACTIVITY_KERNEL": "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL",
    "ACTIVITY_PEER_COPY": "CUPTI_ACTIVITY_KIND_MEMCPY2",
    "DOMAIN_DRIVER": "CUPTI_CB_DOMAIN_DRIVER_API",
    "DOMAIN_RUNTIME": "CUPTI_CB_DOMAIN_RUNTIME_API",
    "SITE_EXIT": "CUPTI_API_EXIT",
    "FLUSH_FORCED": "CUPTI_ACTIVITY_FLAG_FLUSH_FORCED",
    "THREAD_ID_SYSTEM": "CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM",
    "ERROR_MULTIPLE_SUBSCRIBERS": "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED",
    **{
        f"CU_{ours}": f"CU_DEVICE_ATTRIBUTE_{theirs}"
        for ours, theirs in {
            "THREADS_PER_BLOCK": "MAX_THREADS_PER_BLOCK",
            "SHARED_PER_BLOCK": "MAX_SHARED_MEMORY_PER_BLOCK",
            "WARP_SIZE": "WARP_SIZE",
            "REGS_PER_BLOCK": "MAX_REGISTERS_PER_BLOCK",
            "SM_COUNT": "MULTIPROCESSOR_COUNT",
            "THREADS_PER_SM": "MAX_THREADS_PER_MULTIPROCESSOR",
            "COMPUTE_MAJOR": "COMPUTE_CAPABILITY_MAJOR",
            "COMPUTE_MINOR": "COMPUTE_CAPABILITY_MINOR",
            "SHARED_PER_SM": "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
            "REGS_PER_SM": "MAX_REGISTERS_PER_MULTIPROCESSOR",
            "SHARED_BLOCK_OPT_IN": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
        }.items()
    },
}


@pytest.mark.parametrize("version", ["12.0", "12.9", "13.0", "13.5"])
def test_cupti_records(version, tmp_path):
    if not HEADERS.exists():
        pytest.skip("needs NVIDIA's headers, which `make test` fetches")
    (cupti,) = HEADERS.glob(f"*cupti*=={version}.*/nvidia/*/include")
    (cuda,) = HEADERS.glob(f"*runtime*=={version[:2]}.*/nvidia/*/include")
    (tmp_path / "builtin_types.h").touch()  # it would need the compiler's headers, and CUPTI uses none of it
    header = (cupti / "cupti_activity.h").read_text()
    claims = [f"(int){ours} == (int){theirs}" for ours, theirs in CONSTANTS.items()]
    claims += [
        "KNOWN_CUPTI(CUPTI_API_VERSION)",
        "CUPTI_DRIVER_TRACE_CBID_SIZE < CALL_IDS",
        "CUPTI_RUNTIME_TRACE_CBID_SIZE < CALL_IDS",
    ]
    for prefix, kinds in ("MEMCPY", decode_gpu.COPY_KINDS), ("MEMORY", decode_gpu.MEMORY_KINDS):
        claims += [
            f"CUPTI_ACTIVITY_{prefix}_KIND_{name.upper().replace(' ', '_')} == {number}"
            for number, name in kinds.items()
        ]
    pairs = {("callback_data", "CUpti_CallbackData"): {"site": "callbackSite", "function": "functionName"}}
    for (ours, family), fields in RECORDS.items():
        newest = max(re.findall(rf"\}} CUpti_Activity{family}(\d*);", header), key=lambda number: int(number or 0))
        pairs[ours, f"CUpti_Activity{family}{newest}"] = fields
    for (ours, theirs), fields in pairs.items():
        for our_field, their_field in fields.items():
            claims.append(f"offsetof(struct {ours}, {our_field}) == offsetof({theirs}, {their_field})")
            claims.append(f"sizeof(((struct {ours} *)0)->{our_field}) == sizeof((({theirs} *)0)->{their_field})")
    names = "cupti_library cupti_activity cupti_version cupti_driver_cbid cupti_runtime_cbid"
    includes = "".join(f'#include "{name}.h"\n' for name in names.split())
    assert_compiles(includes, claims, *(f"-I{folder}" for folder in (tmp_path, cupti, cuda)))

    exported = subprocess.check_output(["nm", "-D", *cupti.parent.glob("lib/libcupti.so.*")], text=True)
    required = re.findall(r'"(cupti\w+)", true', (RECORDER / "cupti_library.c").read_text())
    assert len(required) > 10 and set(required) <= set(re.findall(r" T (\w+)", exported))


def test_torch_callbacks(tmp_path):
    assert_torch_layout(Path(importlib.util.find_spec("torch").origin).parent, tmp_path)


def test_the_libraries_need_only_an_old_glibc_and_export_one_function():
    for library, export in (recorder_library(), "gputap_start"), (preload_library(), "dlopen"):
        symbols = subprocess.check_output(["nm", "-D", library], text=True)
        assert max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", symbols)) <= 17
        assert set(re.findall(r" [TDB] (\w+)", symbols)) == {export}
