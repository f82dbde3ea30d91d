"""Files in the other formats, and files on S3, pass the conformance suite.

Filters on files are applied by one piece of code, which Parquet and CSV test with every type. So each class here takes
the types for which its format or storage does something of its own.
"""

import pytest

from headrace.testing import TYPES, SinkConformance, SourceConformance
from tests.support.files import AvroStore, JsonLinesStore, S3Store


class JsonLines:
    @pytest.fixture
    def storage(self, tmp_path):
        return JsonLinesStore(tmp_path)

    def source_options(self, types):
        return {"types": types}


class TestReadingJsonLines(JsonLines, SourceConformance):
    types = ("DOUBLE",)


class TestWritingJsonLines(JsonLines, SinkConformance):
    types = tuple(name for name in TYPES if name not in ("BLOB", "SMALLINT", "INTEGER", "DECIMAL(12,2)"))


class TestReadingAvro(SourceConformance):
    types = ("TIMESTAMP",)

    @pytest.fixture
    def storage(self, tmp_path):
        return AvroStore(tmp_path)


class OnS3:
    types = ("BOOLEAN",)

    @pytest.fixture
    def storage(self, s3_server):
        return S3Store(s3_server)


class TestReadingS3(OnS3, SourceConformance):
    pass


class TestWritingS3(OnS3, SinkConformance):
    pass
