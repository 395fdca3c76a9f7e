"""The layout of the shared memory. It mirrors recorder/protocol.h, and a test compares the two."""

import ctypes as c
from enum import IntEnum, IntFlag

VERSION = 1

Command = IntEnum("Command", "INSPECT START STOP MAKE_FILE")
Option = IntFlag("Option", "OPS GPU CALLS DETACH UNTESTED")
OpKind = IntEnum("OpKind", "BEGIN ANNOTATION_BEGIN END THREAD_NAME")
GpuKind = IntEnum("GpuKind", "KERNEL MEMCPY MEMSET")
SourceState = IntEnum("SourceState", "OFF ON ABSENT FAILED UNTESTED BUSY YIELDED", start=0)
Ending = IntEnum("Ending", "NONE ASKED EXIT ABANDONED", start=0)
CuptiFate = IntEnum(
    "CuptiFate",
    "UNUSED DETACHED DETACHING KEPT_ASKED KEPT_GRAPHS KEPT_SHARED KEPT_VERSION KEPT_BEHIND",
    start=0,
)

# Kineto's names for recorder/cuda_driver.c's DEVICE_ATTRIBUTES.
DEVICE_ATTRIBUTES = (
    *("computeMajor", "computeMinor", "maxThreadsPerBlock", "maxThreadsPerMultiprocessor", "regsPerBlock"),
    *("warpSize", "sharedMemPerBlock", "numSms", "regsPerMultiprocessor", "sharedMemPerBlockOptin"),
    "sharedMemPerMultiprocessor",
)

u8, u32, u64 = c.c_uint8, c.c_uint32, c.c_uint64
time = c.c_int64


def _all(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class OpRecord(c.Structure):
    _fields_ = (*_all(u32, "stamp tid"), ("time", time), ("key", c.c_int64), *_all(u32, "name kind"))


class CallRecord(c.Structure):
    _fields_ = (*_all(u32, "stamp tid"), *_all(time, "start end"), *_all(u32, "correlation name"))


class GpuRecord(c.Structure):
    _fields_ = (
        *_all(u32, "stamp kind"),
        *_all(time, "start end"),
        ("bytes", u64),
        *_all(u32, "device context stream correlation graph name"),
        *_all(c.c_int32 * 3, "grid block"),
        ("registers", c.c_uint16),
        *_all(u8, "copy_kind source_kind target_kind"),
        ("padding", u8 * 11),
    )


class Ring(c.Structure):
    _fields_ = (*_all(u64, "head dropped"), ("apart", u8 * 48), ("tail", u64), ("padding", u8 * 56))


class Device(c.Structure):
    _fields_ = (("name", c.c_char * 128), ("memory", u64), ("attributes", c.c_int32 * 12))


class Source(c.Structure):
    _fields_ = (("state", u32), ("detail", c.c_char * 252))


class Control(c.Structure):
    _fields_ = (
        ("magic", u64),
        *_all(u32, "version pid"),
        ("created", u64),
        *_all(u32, "asked command options limit_ms"),
        ("cupti_path", c.c_char * 4096),
        *_all(u32, "answered ending"),
        ("ended_at", time),
        *_all(Source, "ops gpu"),
        ("made_file", c.c_int32),
        *_all(u32, "has_cupti driver_version cupti_version cupti_fate gpu_dropped gpu_unfinished device_count"),
        ("devices", Device * 64),
        ("to_cache_line", u8 * 40),
        *_all(Ring, "op_ring call_ring gpu_ring"),
        ("names_used", u64),
        ("to_end", u8 * 56),
    )


class Shared(c.Structure):
    _fields_ = (
        ("control", Control),
        ("to_page", u8 * (65536 - c.sizeof(Control))),
        ("name_slots", u64 * (1 << 17)),
        ("names", u8 * (8 << 20)),
        ("ops", OpRecord * (1 << 20)),
        ("calls", CallRecord * (1 << 18)),
        ("gpu", GpuRecord * (1 << 18)),
    )


# Each stream of records: its field in Shared, then its ring in Control, its type, and the option that feeds it.
STREAMS: dict[str, tuple[str, type[c.Structure], Option]] = {
    "ops": ("op_ring", OpRecord, Option.OPS),
    "calls": ("call_ring", CallRecord, Option.CALLS),
    "gpu": ("gpu_ring", GpuRecord, Option.GPU),
}
