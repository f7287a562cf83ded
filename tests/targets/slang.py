"""slang.py FILE...: compiles HLSL to FILE.spv with the Slang inside PyPI's slangpy, and prints its errors."""

import ctypes
import importlib.util
import pathlib
import sys

package = importlib.util.find_spec("slangpy")
if package is None or package.origin is None:
    sys.exit("slangpy is not installed")
slang = ctypes.CDLL(str(next(pathlib.Path(package.origin).parent.glob("*slang-compiler*"))))
slang.spCreateSession.restype = slang.spGetCompileRequestCode.restype = slang.spCreateCompileRequest.restype = ctypes.c_void_p
slang.spGetDiagnosticOutput.restype = ctypes.c_char_p
session = ctypes.c_void_p(slang.spCreateSession(None))

refused = False
for path in sys.argv[1:]:
    options = [path, "-entry", "main", "-stage", "compute", "-target", "spirv", "-O0"]
    # A register's number is its binding, but constant buffers and samplers count apart from the rest.
    options += ["-fvk-t-shift", "0", "all", "-fvk-u-shift", "0", "all", "-fvk-b-shift", "1000", "all", "-fvk-s-shift", "2000", "all"]
    words = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    request = ctypes.c_void_p(slang.spCreateCompileRequest(session))
    if slang.spProcessCommandLineArguments(request, words, len(words)) < 0 or slang.spCompile(request) < 0:
        print(path, slang.spGetDiagnosticOutput(request).decode(), file=sys.stderr)
        refused = True
    else:
        size = ctypes.c_size_t()
        code = slang.spGetCompileRequestCode(request, ctypes.byref(size))
        pathlib.Path(f"{path}.spv").write_bytes(ctypes.string_at(code, size.value))
    slang.spDestroyCompileRequest(request)
sys.exit(refused)
