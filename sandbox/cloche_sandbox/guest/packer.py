"""Run by a bare interpreter: imports the runner, then copies everything that this loaded into a folder."""

import importlib
import importlib.machinery
import importlib.util
import marshal
import os
import sys

# Imported by the standard library only when it needs them.
LAZY = ("encodings.ascii", "encodings.latin_1", "encodings.unicode_escape", "encodings.utf_8", "traceback", "warnings")


def pack(folder: str, names: list[str]) -> None:
    for name in (*LAZY, *names):
        importlib.import_module(name)
    specs = {spec.name: spec for module in list(sys.modules.values()) if (spec := getattr(module, "__spec__", None))}

    import re
    import shutil
    import subprocess

    binaries = [os.path.realpath(sys.executable)]
    shutil.copyfile(binaries[0], f"{folder}/python")
    for name, spec in specs.items():
        stem = os.path.join(folder, "modules", *name.split("."))
        stem += "/__init__" if spec.submodule_search_locations else ""
        os.makedirs(os.path.dirname(stem), exist_ok=True)
        if isinstance(spec.loader, importlib.machinery.ExtensionFileLoader):
            shutil.copyfile(spec.origin, stem + ".so")
            binaries.append(spec.origin)
        elif isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            with open(stem + ".pyc", "wb") as file:
                file.write(importlib.util.MAGIC_NUMBER + bytes(12) + marshal.dumps(spec.loader.get_code(name)))
    os.mkdir(f"{folder}/lib")
    linked = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    for name, path in set(re.findall(r"(?m)^\t(?:(\S+) => )?(/.*) \(0x", linked)):
        is_loader = os.path.basename(path).startswith(("ld-", "ld64."))
        shutil.copyfile(path, f"{folder}/lib/{'loader' if is_loader else os.path.basename(name or path)}")
    if not os.path.exists(f"{folder}/lib/loader"):
        sys.exit("ldd does not name its loader; use a dynamically linked Python")
    with open(f"{folder}/python._pth", "w") as paths:
        paths.write("modules\n")


if __name__ == "__main__":
    sys.path += sys.argv[2].split(os.pathsep)
    pack(sys.argv[1], sys.argv[3:])
