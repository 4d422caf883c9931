"""Tells the folders that package managers and builds fill from those that people write in."""

from collections.abc import Collection

from cloche_sandbox.box.hiding.names import name_set

_ALWAYS = name_set(
    """node_modules bower_components jspm_packages site-packages dist-packages __pypackages__ __pycache__ .eggs
    .tox .nox .yarn .pnpm-store .gradle .m2 .terraform .dart_tool .stack-work dist-newstyle elm-stuff .next
    .nuxt .output .svelte-kit .astro .angular .docusaurus .turbo .nx .vite .parcel-cache .nyc_output .hypothesis
    .zig-cache .build .pixi .deps .libs .bloop cmakefiles amplifier-bundle"""
)
# People use these names too.
_UNLESS_TRACKED = name_set(
    """vendor deps pods carthage target build _build builddir dist out obj _site coverage htmlcov deriveddata"""
)
_MARKS = frozenset(("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "CMakeCache.txt", "meson-private"))
_PACKAGES = frozenset(("node_modules", "bower_components", "site-packages", "vendor", "deps", "pods", "carthage"))


def is_generated(name: str, inside: Collection[str]) -> bool:
    """Whether a folder, with these names in it, holds dependencies, build output or a tool's cache."""
    name = name.lower()
    return name in _ALWAYS or name.endswith((".egg-info", ".dist-info")) or not _MARKS.isdisjoint(inside)


def is_generated_unless_tracked(name: str, beside: Collection[str]) -> bool:
    name = name.lower()
    return name in _UNLESS_TRACKED or name.startswith("cmake-build-") or (name == "bin" and "obj" in beside)


def holds_packages(name: str) -> bool:
    """Whether what is below it was published by others, and so has no copy of the user's secrets."""
    return name.lower() in _PACKAGES
