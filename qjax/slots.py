"""Settings that hold other settings: an agent's slots, and the parts that fill them.

A part owns its settings, and the agent takes them under the same flat names. So
`replay="prioritized"` picks a part and `priority_exponent=0.5` sets it.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from qjax.errors import InputError, import_object, unknown
from qjax.rules import Rule, coerce, is_traced
from qjax.settings import Settings, field_of, own_annotations


class Part(Settings):
    """What fills a slot. Each direct subclass is one kind of slot, such as `Head` or `Replay`.

    `class Mine(Head, name="mine")` lets `head=mine` pick it. Its floats can be swept and scheduled.
    """

    _plain_float: ClassVar[str] = "rate"
    _kind: ClassVar[type["Part"]]
    _named: ClassVar[dict[str, type["Part"]]]

    def __init_subclass__(cls, name: str = "") -> None:
        super().__init_subclass__()
        if Part in cls.__bases__:
            cls._kind, cls._named = cls, {}
        if name:
            cls._named[name] = cls

    @classmethod
    def adopt(cls, slot: str, value: Any) -> "Part":
        """The part that stands for `value`, which is no part itself."""
        raise InputError(f"{slot} must be one of {', '.join(cls._named)} or a {cls.__name__}")

    def kinds(self) -> list[type["Part"]]:
        """The named parts that could take its place."""
        return list(self._named.values())

    def choice(self) -> Any:
        """What picks this part as a setting: its name, or else its class."""
        return next((name for name, kind in self._named.items() if kind is type(self)), type(self))


class Switch(NamedTuple):
    """A flag that picks between two parts of a slot."""

    slot: str
    off: str
    on: str
    doc: str


def slot(default: Part, doc: str = "") -> Any:
    """A field that holds a part of the same kind as `default`."""
    return field_of(default, Rule("slot", doc))


def _exchanged(name: str, current: Part, wanted: Any) -> Part:
    """The part that `wanted` picks. One picked by name or class keeps the settings it shares."""
    if isinstance(wanted, str) and ":" in wanted:
        wanted = import_object(wanted)
    elif isinstance(wanted, str):
        if wanted.strip().lower() not in current._named:
            raise unknown(name, wanted, current._named)
        wanted = current._named[wanted.strip().lower()]
    if isinstance(wanted, current._kind):
        return wanted
    if not (isinstance(wanted, type) and issubclass(wanted, current._kind)):
        return current._kind.adopt(name, wanted)
    changed = [f.name for f in dataclasses.fields(current) if getattr(current, f.name) != f.default]
    shared = [key for key in changed if key in wanted.__dataclass_fields__]
    return wanted(**{key: getattr(current, key) for key in shared})


def _refilled(
    parts: dict[str, Part], switches: Mapping[str, Switch], changes: dict[str, Any]
) -> dict[str, Part]:
    """`parts` after those of `changes` that pick one, which are taken out of it."""
    parts = dict(parts)
    for name in [name for name in parts if name in changes]:
        parts[name] = _exchanged(name, parts[name], changes.pop(name))
    for flag in [flag for flag in switches if flag in changes]:
        name, off, on, _ = switches[flag]
        if parts[name].choice() not in (off, on):
            raise InputError(
                f"{flag} picks between {name}={off} and {name}={on}, and would replace this"
                f" agent's {type(parts[name]).__name__}; set {name} itself"
            )
        wanted = on if coerce(flag, Rule("flag"), changes.pop(flag)) else off
        parts[name] = _exchanged(name, parts[name], wanted)
    return parts


def _filled(parts: dict[str, Part], changes: dict[str, Any]) -> dict[str, Part]:
    """`parts` with those of `changes` that are their settings, which are taken out of it."""
    return {
        name: part.replace(**{key: changes.pop(key) for key in part.rules() if key in changes})
        for name, part in parts.items()
    }


class Composite(Settings):
    """Settings with slots. Every way to give a setting also takes the parts' own."""

    switches: ClassVar[Mapping[str, Switch]] = {}

    def __init_subclass__(cls) -> None:
        cls._move_defaults_into_parts()
        super().__init_subclass__()
        if cls._slots():
            cls.__init__ = _taking_flat_names(cls.__init__)  # type: ignore[method-assign]

    @classmethod
    def _slots(cls) -> list[str]:
        rules = {name: f.metadata.get("rule") for name, f in cls.__dataclass_fields__.items()}
        return [name for name, rule in rules.items() if rule and rule.kind == "slot"]

    @classmethod
    def _move_defaults_into_parts(cls) -> None:
        """So that `target_period = 100` in a subclass's body means what it says."""
        slots = cls._slots()
        body = {k: v for k, v in vars(cls).items() if not isinstance(v, dataclasses.Field)}
        inherited = super(cls, cls)
        parts = {name: getattr(inherited, name) for name in slots}
        left = dict(body)
        parts = _filled(_refilled(parts, cls.switches, left), left)
        annotations = own_annotations(cls)
        for name in (moved := set(body) - set(left) - set(slots)):
            delattr(cls, name)
        for name in set(left) - set(annotations) - set(cls.__dataclass_fields__):
            for part in parts.values():
                if any(name in other.__dataclass_fields__ for other in part._named.values()):
                    raise InputError(f"{cls.__name__}.{name} is a setting of a part that it lacks")
        cls.__annotations__ = {k: v for k, v in annotations.items() if k not in moved}
        for name, part in parts.items():
            if not isinstance(vars(cls).get(name), dataclasses.Field):
                setattr(cls, name, part)

    def parts(self) -> dict[str, Part]:
        """The part in each slot."""
        return {name: getattr(self, name) for name in self._slots()}

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in self.switches:
                switch = self.switches[name]
                return getattr(self, switch.slot).choice() == switch.on
            for part in vars(self).values():
                if isinstance(part, Part) and name in part.__dataclass_fields__:
                    return getattr(part, name)
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def replace(self, **changes: Any) -> Self:
        slots, fields = self._slots(), self.__dataclass_fields__
        own = {key: changes.pop(key) for key in list(changes) if key in fields and key not in slots}
        parts = _filled(_refilled(self.parts(), self.switches, changes), changes)
        if changes:
            raise TypeError(f"{type(self).__name__} has no use for {', '.join(changes)}")
        return dataclasses.replace(self, **own, **parts)

    def _own_rules(self) -> dict[str, Rule]:
        return {name: rule for name, rule in super().rules().items() if rule.kind != "slot"}

    def rules(self) -> dict[str, Rule]:
        """Its own, its parts', and those of the parts that could take their place."""
        declared = super().rules()
        rules = self._own_rules()
        others: dict[str, Rule] = {}
        for name, part in self.parts().items():
            choices = tuple(part._named)
            rules[name] = dataclasses.replace(declared[name], choices=choices, static=True)
            rules |= part.rules()
            for choice, kind in part._named.items():
                flags = [flag for flag, s in self.switches.items() if s.slot == name]
                needs: tuple[str, Any] = (name, choice)
                if flags and choice in self.switches[flags[0]][1:3]:
                    needs = flags[0], choice == self.switches[flags[0]].on
                for key, rule in kind().rules().items():
                    others.setdefault(key, dataclasses.replace(rule, needs=needs))
        rules |= {flag: Rule("flag", s.doc, static=True) for flag, s in self.switches.items()}
        return rules | {key: rule for key, rule in others.items() if key not in rules}

    def _has_effect(self, key: str, rule: Rule | None) -> bool:
        name = key.partition(".")[0]
        if name in self.__dataclass_fields__ or name in self.switches:
            return super()._has_effect(key, rule)
        return any(part.accepts(key) and part.in_use(key) for part in self.parts().values())

    def settings_in_use(self) -> dict[str, Any]:
        values = {k: v for k, v in super().settings_in_use().items() if k not in self.switches}
        return values | {name: part.choice() for name, part in self.parts().items()}

    def configure(self, changes: Mapping[str, Any]) -> Self:
        left, known = dict(changes), self.rules()
        parts = _refilled(self.parts(), self.switches, left)
        own = {key: rule for key, rule in self._own_rules().items() if key in known}
        owners = dict.fromkeys(own, type(self).__name__)
        for name, part in parts.items():
            for key in part.rules():
                if owners.setdefault(key, name) != name:
                    raise InputError(f"both {owners[key]} and {name} have a setting {key}")
            parts[name] = part.configure({k: left.pop(k) for k in list(left) if part.accepts(k)})
        # A setting of a part that is not there is checked, and has no effect.
        for key in [key for key in left if key.partition(".")[0] in set(known) - set(own)]:
            coerce(key, known[key.partition(".")[0]], left.pop(key))
        configured = dataclasses.replace(self, **self._read(left, own), **parts)
        if not is_traced(configured):
            configured.check()
        return configured


def _taking_flat_names(initialize: Any) -> Any:
    @functools.wraps(initialize)
    def with_flat_names(self: Composite, **values: Any) -> None:
        slots, fields = self._slots(), self.__dataclass_fields__
        flat = {
            key: value
            for key, value in values.items()
            if key not in fields or key in slots and not isinstance(value, Part)
        }
        initialize(self, **{key: value for key, value in values.items() if key not in flat})
        if flat:
            vars(self).update(vars(self.replace(**flat)))

    return with_flat_names
