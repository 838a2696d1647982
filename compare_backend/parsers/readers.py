"""Lists the reader of each supported format. To add a format, write a `Reader` and enter it here."""

from compare_backend.parsers.ascend.readers import ASCEND_DATABASE, ASCEND_TABLES
from compare_backend.parsers.nsight.reader import NSIGHT
from compare_backend.parsers.source import Reader
from compare_backend.parsers.timelines import TIMELINES

# The earlier reader wins, both for a file that two recognise and for a folder that holds two formats. Timelines come
# first because only they tie an NPU's copies to their operators.
READERS: dict[str, Reader] = {
    "timeline": TIMELINES,
    "ascend database": ASCEND_DATABASE,
    "nsight": NSIGHT,
    "ascend tables": ASCEND_TABLES,
}
