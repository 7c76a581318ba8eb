"""moto's serialisers, made to remember where each member's value is found.

By themselves they work that out afresh for each member of each object, which is most of the
cost of a listing.
"""

from typing import Any

from moto.core.serialize import AttributePickerContext, EC2Serializer, XFormedAttributePicker

_ABSENT = object()
# By class and path: the names to try, and what to do with the value.
_ways: dict[tuple[Any, ...], tuple[tuple[str, ...], Any]] = {}


class Ec2Wording(EC2Serializer):
    _value_picker: XFormedAttributePicker

    def get_value(self, value: Any, key: str, shape: Any) -> Any:
        place = type(value), key, *self.path
        names, transform = _ways.get(place) or _ways.setdefault(place, self._way(value, key, shape))
        found = None
        for name in names:
            if isinstance(value, dict):
                found = value.get(name, _ABSENT)
            else:
                found = getattr(value, name, _ABSENT)
            if found is not _ABSENT:
                break
        found = None if found is _ABSENT else found
        return transform(found) if transform else found

    def _way(self, value: Any, key: str, shape: Any) -> tuple[tuple[str, ...], Any]:
        picker, path = self._value_picker, ".".join([*self.path, key])
        names = picker.get_possible_keys(AttributePickerContext(value, key, shape))
        transforms = (
            work for end, work in picker.response_transformers.items() if path.endswith(end)
        )
        return tuple(dict.fromkeys(names)), next(transforms, None)
