"""JavaScript and TypeScript, with JSX, and the scripts of Vue, Svelte and Astro components."""

from livepath_audit.syntax.javascript.file import File

__all__ = ["File"]
