"""What the standard library, and the common packages that encode or store values, do with a value."""

import re

# Printing, encoding, error handling and database packages look for these on any value, however it is nested.
CALLED_ON_ANY_VALUE = re.compile(
    r"String|GoString|Format|Error|Unwrap|Is|As|Cause|(?:Unm|M)arshal\w*|Append(?:Text|Binary)|Gob(?:En|De)code"
    r"|(?:En|De)code(?:Msg\w*|Values|Spec|RLP)?|IsZero|Scan|Value|LogValue|Timeout|Temporary|TableName|GRPCStatus"
    r"|Gorm\w+|(?:Before|After)(?:Save|Create|Update|Delete|Find|Apply|Insert|Query)|Validate|ProtoReflect"
    r"|ProtoMessage|ExitCode|StatusCode|Bind|Render"
)
# The methods of each interface through which the standard library calls.
_INTERFACES = """
Read, Write, Close, Seek, ReadAt, WriteAt, ReadFrom, WriteTo, ReadByte, UnreadByte, WriteByte, ReadRune,
UnreadRune, WriteString, Flush, FlushError, Len Less Swap, Len Less Swap Push Pop, ServeHTTP, RoundTrip,
Header Write WriteHeader, Hijack, Push WriteHeader, CloseNotify, CloseIdleConnections, CancelRequest,
SetCookies Cookies, Open, Open ReadDir, Open ReadFile, Open Stat, Open Glob, Open Sub, Open ReadLink Lstat,
Read Stat Close, Read Stat Close ReadDir, Read Stat Close Readdir, Name Size Mode ModTime IsDir Sys,
Name IsDir Type Info, String Set, String Set Get, String Set IsBoolFlag, String Set Type,
Deadline Done Err Value, Lock Unlock, Accept Close Addr, Network String, Dial, DialContext, CloseWrite,
Read Write Close LocalAddr RemoteAddr SetDeadline SetReadDeadline SetWriteDeadline, SyscallConn,
ReadFrom WriteTo Close LocalAddr SetDeadline SetReadDeadline SetWriteDeadline, SetReadDeadline,
SetWriteDeadline, Enabled Handle WithAttrs WithGroup, Level, Write Sum Reset Size BlockSize,
BlockSize Encrypt Decrypt, XORKeyStream, NonceSize Overhead Seal Open, Public Sign, Public Decrypt,
Int63 Seed, Write Sum Sum32, Write Sum Sum64, BlockSize CryptBlocks, At RGBA64At, At ColorIndexAt,
Set SetRGBA64, Alignof Offsetsof Sizeof, Error RuntimeError, Open Close Size,
 Uint64, ColorModel Bounds At, ColorModel Bounds At Set, Opaque, RGBA, Convert, Visit, Pos End,
Import, ImportFrom, Token, Signal String, Start Next, Get Put, Read Reset, Generate, Connect Driver,
OpenConnector, Prepare Close Begin, PrepareContext, BeginTx, ExecContext, QueryContext, Ping, ResetSession,
IsValid, CheckNamedValue, Close NumInput Exec Query, Columns Close Next, Commit Rollback,
LastInsertId RowsAffected, ConvertValue, ReadRequestHeader ReadRequestBody WriteResponse Close,
WriteRequest ReadResponseHeader ReadResponseBody Close, PublicSuffix String, Transform Reset
"""
INTERFACES = [frozenset(each.split()) for each in _INTERFACES.split(",")]
# These only print what they are given.
PRINTS = re.compile(
    r"(?:[FS]?[Pp]rint|Fatal|Panic|Log|Debug|Info|Warn|Warning|Error|Trace|Msg)(?:f|ln|w|Context|Attrs)?|Wrapf"
)
DECODES = re.compile(r"Unmarshal\w*|Decode\w*|Parse\w*|(?:Must)?Process|Read(?:Config|Env)")
# A function of a third party with such a name takes data, and calls none of its own methods.
TAKES_DATA = re.compile(
    r"\w*(?:arshal|JSON|XML|YAML|ncode|ecode|Bind|Scan|Struct)\w*|Create|Save|First|Last|Take|Find\w*|Where|Model"
    r"|Updates?\w*|Delete\w*|Insert\w*|Select\w*|Get\w*|Set|Exec\w*|Query\w*|AutoMigrate|Any|Interface|With(?:Fields?)?"
    r"|Send|Write\w*|HTML|Equal|Diff|Copy|Map|Filter|Contains|Store|Put|Process|Parse"
)
