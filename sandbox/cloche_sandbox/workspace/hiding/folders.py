"""Tells the folders that package managers and builds fill from those that people write in."""

from collections.abc import Collection

from cloche_sandbox.workspace.hiding.names import name_set

_ALWAYS = name_set(
    """node_modules bower_components jspm_packages site-packages dist-packages __pypackages__ __pycache__ .eggs
    .tox .nox .yarn .pnpm-store .gradle .m2 .terraform .dart_tool .stack-work dist-newstyle elm-stuff .next
    .nuxt .output .svelte-kit .astro .angular .docusaurus .turbo .nx .vite .parcel-cache .nyc_output .hypothesis
    .zig-cache .build .pixi .deps .libs .bloop cmakefiles amplifier-bundle"""
)
_UNLESS_TRACKED = name_set(
    """vendor deps pods carthage target build _build builddir dist out obj _site coverage htmlcov deriveddata"""
)
# What a tool leaves in a folder that it has made.
_MARKS = frozenset(("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "CMakeCache.txt", "meson-private"))
_PROJECT_FILES = frozenset(("CMakeLists.txt", "pyproject.toml", "setup.py", "requirements.txt"))
_PACKAGES = frozenset(("node_modules", "bower_components", "site-packages", "vendor", "deps", "pods", "carthage"))


def is_always_generated(name: str) -> bool:
    """Tells whether a folder of this name holds dependencies, build output or a tool's cache."""
    name = name.lower()
    return name in _ALWAYS or name.endswith((".egg-info", ".dist-info"))


def has_mark(inside: Collection[str]) -> bool:
    """Tells whether a tool has marked a folder as its own. A project that `cmake .` was run in does not count."""
    # `python -m venv .` marks a project in the same way.
    return not _MARKS.isdisjoint(inside) and _PROJECT_FILES.isdisjoint(inside)


def has_usual_name(name: str, beside: Collection[str]) -> bool:
    """Tells whether builds use this name. People do too, so a folder is generated only if no work is tracked in it."""
    name = name.lower()
    return name in _UNLESS_TRACKED or name.startswith("cmake-build-") or (name == "bin" and "obj" in beside)


def holds_packages(name: str) -> bool:
    """Tells whether what is below a folder was published by others, and so has no copy of the user's secrets."""
    return name.lower() in _PACKAGES
