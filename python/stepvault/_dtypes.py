"""Element types and roles, by the library's numbers."""

from typing import NamedTuple

import torch

from ._native import lib, text

DTYPE_CODES: dict[torch.dtype, int] = {
    torch.bool: lib.SV_BOOL,
    torch.uint8: lib.SV_U8,
    torch.int8: lib.SV_I8,
    torch.uint16: lib.SV_U16,
    torch.int16: lib.SV_I16,
    torch.uint32: lib.SV_U32,
    torch.int32: lib.SV_I32,
    torch.uint64: lib.SV_U64,
    torch.int64: lib.SV_I64,
    torch.float16: lib.SV_F16,
    torch.bfloat16: lib.SV_BF16,
    torch.float32: lib.SV_F32,
    torch.float64: lib.SV_F64,
    torch.float8_e4m3fn: lib.SV_F8_E4M3,
    torch.float8_e5m2: lib.SV_F8_E5M2,
    torch.float8_e4m3fnuz: lib.SV_F8_E4M3FNUZ,
    torch.float8_e5m2fnuz: lib.SV_F8_E5M2FNUZ,
    torch.float8_e8m0fnu: lib.SV_F8_E8M0,
    torch.complex32: lib.SV_C32,
    torch.complex64: lib.SV_C64,
    torch.complex128: lib.SV_C128,
}
DTYPES = {code: dtype for dtype, code in DTYPE_CODES.items()}

ROLE_CODES = {text(lib.sv_role_name(code)): code for code in range(lib.SV_ROLE_COUNT)}
ROLES = {code: name for name, code in ROLE_CODES.items()}


class Label(NamedTuple):
    """What an entry is for, as in sv_tensor and sv_value."""

    role: str = "other"
    parameter: str | None = None
    per_rank: bool = False
    layout: str | None = None


PLAIN = Label()
