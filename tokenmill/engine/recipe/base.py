"""What the recipe's groups of options share."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, WithJsonSchema


class Options(BaseModel):
    """A group of options. A field's docstring is its help text, form label and entry in the manual."""

    model_config = ConfigDict(
        extra="forbid", use_attribute_docstrings=True, defer_build=True, allow_inf_nan=False, hide_input_in_errors=True
    )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _path_as_text(value: Any) -> Any:
    return value.__fspath__() if hasattr(value, "__fspath__") else value


OneOrMore = BeforeValidator(_listed)
Location = Annotated[str, BeforeValidator(_path_as_text)]
Size = Annotated[ByteSize, WithJsonSchema({"type": ["string", "integer"]})]
