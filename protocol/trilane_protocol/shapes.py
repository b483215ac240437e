"""The base of the requests and steps that msgspec checks, and the kinds of field they have."""

from collections.abc import Callable
from typing import Annotated, ClassVar

from msgspec import Meta, Struct

from .fields import Payload
from .limits import MAX_ERROR_LENGTH, MAX_INTEGER, MAX_SECONDS

Integer = Annotated[int, Meta(ge=0, le=MAX_INTEGER)]
Count = Annotated[int, Meta(ge=1, le=MAX_INTEGER)]
Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
ErrorText = Annotated[str, Meta(max_length=MAX_ERROR_LENGTH)]

Check = Callable[[Payload, str], object]


class Shape(Struct, kw_only=True, rename="camel"):
    #: By field, what is checked beyond its type, unless it is None.
    checks: ClassVar[dict[str, Check]] = {}

    def __post_init__(self) -> None:
        for field, check in self.checks.items():
            if (value := getattr(self, field)) is not None:
                key = field
                if "_" in field:
                    key = self.__struct_encode_fields__[self.__struct_fields__.index(field)]
                check({key: value}, key)
