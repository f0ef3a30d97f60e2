"""Find and load a policy, from a path, a name, a mapping or a list of those.

What a caller passes is the policy's *source*. A source that is a list holds *layers*: policies that
are merged into one, each over those before it. This module finds each layer's text, has `reader`
read it, and has `layers` merge the results. There are three ways in:

* `load_policy` is public, and loads exactly the source that it is given.
* `policy_in_force` is for `bind_roles`. It falls back to ``policy.yaml`` if there is no source, and
  adds the layer that a user names in ``CLPOLICY_FILE``.
* `policy_for_a_command` is for commands such as ``clpolicy run``, which work with no policy too.

Files are reached through a `Disk`, so that the runtime can record which files its decision depends
on.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..delivery import command
from ..documents.disk import DISK, Disk
from ..documents.files import (
    POLICY_LIMITS,
    Resource,
    shipped,
    yaml_files_in,
)
from ..documents.findings import Finding, InvalidPolicyError, Position, UnreadableError, errors_in
from ..documents.nodes import from_data
from ..documents.trees import Tree
from ..typos import did_you_mean
from .forms import with_heads
from .layers import checked, merge, with_roles
from .model import Policy, variable_form, variants_in
from .reader import read_policy

if TYPE_CHECKING:
    from importlib.abc import Traversable

_Unread = str | os.PathLike[str] | Mapping[str, Any] | Resource
Layer = _Unread | Policy
Source = Layer | Sequence[Layer]

DEFAULT_FILE = "policy.yaml"
DEFAULT_TEMPLATE = "fastest-gpu"  # the shipped policy that a command uses where there is no other

# `PACKAGE:FILE`. No slash may follow the colon, so that `C:\policy.yaml` stays a path.
_FILE_IN_A_PACKAGE = r"(?P<package>[^\W\d][\w.]*):(?P<file>[^/\\].*)"
# What could be the name of a shipped policy: a word with no folder and no suffix.
_BARE_NAME = r"[\w-]{1,100}"


def load_policy(source: Source) -> Policy:
    """Read and check a policy, and return it as a :class:`~clpolicy.Policy`.

    This needs no OpenCL driver. Use it to find a policy's mistakes early, or to try the policy on a
    described machine with :func:`~clpolicy.evaluate`. ``source`` is one of these:

    * the path of a YAML file;
    * the name of a policy that ships with clpolicy, such as ``"fastest-gpu"``;
    * ``"PACKAGE:FILE"``, for a file inside an importable package;
    * a file from ``importlib.resources``, which may lie inside a zip;
    * a mapping with the same content as a file;
    * a ``Policy`` that has been loaded before;
    * a list of any of these. Each is a layer, and is laid over the layers before it.

    An existing file comes before a shipped policy or a package's file of the same name. The
    variable ``CLPOLICY_FILE`` and a site's file are not read here. ::

        policy = clpolicy.load_policy("policy.yaml")
        no_intel = {"version": 1, "layer": True, "deny": [{"match": {"vendor": "intel"}}]}
        stricter = clpolicy.load_policy([policy, no_intel])

    Raises :class:`~clpolicy.InvalidPolicyError` if a file cannot be read or the policy is not
    valid. The error's ``findings`` list every mistake that was found, and not only the first.
    """
    return _load(source, Path(), DISK)


def policy_in_force(
    source: Source | None,
    environ: Mapping[str, str],
    folder: Path = Path(),
    disk: Disk = DISK,
) -> Policy:
    """Return the program's policy, with the file in the user's ``CLPOLICY_FILE`` laid over it.

    A ``source`` of None stands for the ``policy.yaml`` in ``folder``, where relative paths start
    too. Only if there is no such file does the user's file stand alone.

    Raises `InvalidPolicyError` if there is no policy, or if it is not valid and complete. Raises
    `PolicyError` if the user's file stands alone and has no roles.
    """
    # An empty variable counts as unset. This also makes a copy, which is changed below.
    environ = {name: value for name, value in environ.items() if value.strip()}

    if source is None:
        source = default_policy_in(folder, disk)
        if "CLPOLICY_FILE" in environ:
            if source:
                source = _load_if_ours(source, folder, disk)
            if not source:
                # The user's file is the policy. Forget the variable, or the file would be laid
                # over itself below.
                only_file = environ.pop("CLPOLICY_FILE")
                source = with_roles(_load(only_file, folder, disk))
    if source is None:
        raise _no_policy_error(folder)
    policy = _load(source, folder, disk)

    users_file = environ.get(variable_prefix(policy) + "FILE")
    if users_file:
        # The name decides which variables are read, so the user's layer cannot give one.
        layer = replace(_load(users_file, folder, disk), name=None)
        policy = merge([policy, layer])

    # A layer may name roles and programs that it expects from another layer, so its names have not
    # been checked yet. No further layer will come, so they must all be there.
    if policy.layer:
        return checked(policy)
    return policy


def _no_policy_error(folder: Path) -> InvalidPolicyError:
    # The user of a frozen program may have no command of clpolicy to run.
    help = None
    if command():
        help = f"name a policy, or run `{command()} init`"
    at = Position(str(folder / DEFAULT_FILE))
    return InvalidPolicyError([at.error("unreadable", "there is no such file", help)])


def policy_for_a_command(
    source: Source | None, environ: Mapping[str, str], disk: Disk = DISK
) -> tuple[Policy, bool]:
    """Return the policy for a command, and whether that is the shipped default.

    The shipped default is used if no policy is named and the current folder has none. Raises the
    same errors as `policy_in_force`.
    """
    if source or environ.get("CLPOLICY_FILE", "").strip():
        return with_roles(policy_in_force(source, environ, disk=disk)), False

    default_file = default_policy_in(Path(), disk)
    if default_file:
        try:
            return with_roles(policy_in_force(None, environ, disk=disk)), False
        except InvalidPolicyError:
            if not _is_another_tools(Path(default_file), disk):
                raise

    return policy_in_force(shipped_policies()[DEFAULT_TEMPLATE], environ, disk=disk), True


def _is_another_tools(path: Path, disk: Disk) -> bool:
    """Return True if a file that failed to load is another tool's, and not a damaged policy.

    Other tools use the name ``policy.yaml`` too. Such a file is ignored where it is found by
    default, but a damaged policy must never be.
    """
    # This module needs PyYAML, which is slow to import.
    from ..documents.kinds import FileKind, kind_of_file

    # `kind_of_file` opens the file by itself, so the disk cannot record what was read.
    disk.note_other_input()
    return kind_of_file(path) is FileKind.OTHER


def _load_if_ours(name: str, folder: Path, disk: Disk) -> Policy | None:
    """Return the policy in a file, or None if the file belongs to another tool."""
    try:
        return _load(name, folder, disk)
    except InvalidPolicyError:
        if _is_another_tools(folder / name, disk):
            return None
        raise


def default_policy_in(folder: Path, disk: Disk = DISK) -> str | None:
    """Return the name of the folder's ``policy.yaml`` or ``policy.yml``, or None if it has neither.

    Raises `InvalidPolicyError` if it has both.
    """
    try:
        path = disk.yaml_file_in(folder, "policy")
    except UnreadableError as error:
        raise InvalidPolicyError([error.finding]) from None
    return path.name if path else None


def variable_prefix(policy: Policy) -> str:
    """Return how the names of the policy's own environment variables start.

    A policy with a name has variables of its own, so that a library and its application can be
    steered apart:

    >>> variable_prefix(Policy()), variable_prefix(Policy(name="imaging"))
    ('CLPOLICY_', 'CLPOLICY_IMAGING_')
    """
    if policy.name:
        return f"CLPOLICY_{variable_form(policy.name)}_"
    return "CLPOLICY_"


def role_variable(policy: Policy, role: str) -> str:
    """Return the name of the environment variable by which a user chooses the role's device."""
    return f"{variable_prefix(policy)}ROLE_{variable_form(role)}"


def _layers_of(source: Source) -> list[Layer]:
    # A string is a sequence too, but it names one layer.
    if isinstance(source, str) or not isinstance(source, Sequence):
        return [source]
    return list(source)


def _load(source: Source, folder: Path, disk: Disk) -> Policy:
    """Read and merge the layers of a source. Raises `InvalidPolicyError` with the errors of all."""
    policies: list[Policy] = []
    errors: list[Finding] = []
    for layer in _layers_of(source):
        if isinstance(layer, Policy):
            policies.append(layer)
            continue
        try:
            policies.append(_read_layer(layer, folder, disk))
        except UnreadableError as error:
            errors.append(error.finding)
        except InvalidPolicyError as error:
            errors += error.findings

    if not policies and not errors:
        errors.append(Position("<list>").error("invalid-value", "the list of policies is empty"))
    if errors:
        raise InvalidPolicyError(errors)

    policy = policies[0] if len(policies) == 1 else merge(policies)
    # The first bytes of each program's file are read here, so that evaluating opens no file.
    return with_heads(policy, disk)


def _read_layer(layer: _Unread, folder: Path, disk: Disk) -> Policy:
    """Read one layer. Raises `UnreadableError` or `InvalidPolicyError`.

    The paths inside a file start at that file's folder. Those inside a mapping start at ``folder``.
    """
    if isinstance(layer, Mapping):
        name = "<mapping>"
        tree = disk.tree(from_data(layer, name, POLICY_LIMITS), name)
        return _valid_policy(tree, name, folder, disk)

    if isinstance(layer, str | os.PathLike):
        layer = locate_policy(layer, folder, disk)
    name = str(layer)
    if isinstance(layer, Path):
        tree = disk.tree(disk.read_text(layer, POLICY_LIMITS.size), name)
        return _valid_policy(tree, name, layer.parent, disk)

    # What is left is a package's resource that is no real file, as in a zip.
    from ..documents.resources import text_of, unpacked_folder_of

    disk.note_other_input()
    tree = disk.tree(text_of(layer, POLICY_LIMITS.size), name)
    policy = _valid_policy(tree, name, folder, disk)

    # A compiler can include only real files. So if the policy has any code, unpack the resource's
    # folder, and read the policy again with its paths starting there.
    if any(variants_in(policy)):
        return _valid_policy(tree, name, unpacked_folder_of(layer), disk)
    return policy


def locate_policy(name: str | os.PathLike[str], folder: Path, disk: Disk = DISK) -> Traversable:
    """Return the file that a path, a shipped policy's name or ``PACKAGE:FILE`` stands for.

    A file of that name in ``folder`` comes before the other two meanings. The result may not exist.
    Raises `UnreadableError` for a package that cannot be found, and for a name that seems to be a
    shipped policy's name, mistyped.
    """
    if not isinstance(name, str):
        return folder / name

    in_package = re.fullmatch(_FILE_IN_A_PACKAGE, name)
    if in_package and not disk.exists(folder / name):
        from ..documents.resources import file_of_package

        return file_of_package(in_package["package"], in_package["file"], disk)

    if re.fullmatch(_BARE_NAME, name) and not disk.is_file(folder / name):
        policies = shipped_policies()
        shipped_name = str(name).lower()
        if shipped_name in policies:
            return policies[shipped_name]
        help = did_you_mean(shipped_name, policies)
        if help:
            raise UnreadableError(Position(str(name)).error("unreadable", "no such file", help))

    return folder / name


@cache
def shipped_policies() -> Mapping[str, Traversable]:
    """Return the files of the policies that come with clpolicy, by name."""
    return yaml_files_in(shipped("policies"))


def _valid_policy(tree: Tree, name: str, folder: Path, disk: Disk) -> Policy:
    """Return the policy in a parsed document. Raises `InvalidPolicyError` if it has a mistake."""
    policy, findings = read_policy(tree, name, disk.absolute(folder), disk)
    if findings:
        raise InvalidPolicyError(errors_in(findings))
    return policy
