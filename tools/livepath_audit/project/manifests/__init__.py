"""One reader for each kind of file that says how a project is built, packaged or tested."""
