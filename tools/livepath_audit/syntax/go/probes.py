"""The code that probes and switches need in a Go file."""

IMPORTS = '; import auditos "os"; import auditsync "sync"'
HELPERS = """
var auditSeenKEY auditsync.Map

func auditMarkKEY(mark string) {
	if _, seen := auditSeenKEY.LoadOrStore(mark, true); !seen {
		_ = auditos.Mkdir(mark, 0777)
	}
}

func auditIsOffKEY(mark string) bool {
	off, seen := auditSeenKEY.Load(mark)
	if !seen {
		_, err := auditos.Stat(mark)
		off, _ = auditSeenKEY.LoadOrStore(mark, err != nil)
	}
	return off.(bool)
}
"""
# The compiler is told that an insertion stands on this line plus its number, so that errors can be traced.
FIRST_ADDED_LINE = 1_000_000
DIRECTIVES = "/*line :{}:1*/{}/*line :{}:1*/"
