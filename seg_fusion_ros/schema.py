"""What the validated formats share: a strict base model, field types and readable errors."""

import difflib
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetCoreSchemaHandler,
    ValidationError,
    model_validator,
)

_ERRORS_SHOWN = 5


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _versions_up_to(newest: int) -> AfterValidator:
    """So far, each version of a format only adds keys, so an old record is a valid new one."""

    def migrated(version: int) -> int:
        if not 1 <= version <= newest:
            known = "version 1" if newest == 1 else f"versions 1 to {newest}"
            raise ValueError(f"this release reads {known}, not {version}; upgrade seg_fusion_ros")
        return newest

    return AfterValidator(migrated)


AnyCase = BeforeValidator(_lower)
Version = Annotated[int, _versions_up_to(1)]
Version2 = Annotated[int, _versions_up_to(2)]


def _failing_fast(schema: Any) -> Any:
    """Each list reports its first wrong entry only. A million reports would fill the memory."""
    if isinstance(schema, dict) and schema.get("type") == "tuple":
        schema["fail_fast"] = True
    if isinstance(schema, dict | list):
        for part in schema.values() if isinstance(schema, dict) else schema:
            _failing_fast(part)
    return schema


class Schema(BaseModel):
    """An immutable record that refuses unknown keys, so that a typo is never ignored.

    A key without a value counts as left out.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return _failing_fast(handler(source))

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        known = list(cls.model_fields)
        if "version" in known and str(value.get("version", "")).isdecimal():
            (check,) = cls.model_fields["version"].metadata
            check.func(int(value["version"]))  # A newer format explains its unknown keys.
        for key in value:
            if key not in known:
                near = difflib.get_close_matches(str(key)[:80].lower(), known, n=1)
                choices = ", ".join(known) or "no keys here"
                fix = f"did you mean '{near[0]}'?" if near else f"use {choices}"
                raise ValueError(f"unknown key '{str(key)[:80]}'; {fix}")
        return {key: item for key, item in value.items() if item is not None}


def explain(error: ValidationError) -> str:
    """Turn a validation error into 'key: cause and fix' clauses."""
    clauses = []
    for item in error.errors()[:_ERRORS_SHOWN]:
        key = ".".join(str(part)[:80] for part in item["loc"])
        if item["type"] == "missing":
            cause = "is missing; add it"
        elif item["type"] == "value_error":
            cause = str(item["ctx"]["error"])
        elif item["type"] in ("model_type", "dict_type"):
            cause = "should be a block of 'key: value' lines"
        else:
            found = item["input"]
            cause = item["msg"].removeprefix("Tuple ").replace(" after validation", "")
            cause += f", not {found!r:.60}" if isinstance(found, str) else ""
        clauses.append(f"{key}: {cause}" if key else cause)
    return "; ".join(clauses)
