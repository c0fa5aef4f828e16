"""From a task's ``shared=`` to its ownership, refusing any DAG in which one writer could erase another."""

from dataclasses import replace

from airflow_etl_craft import audit
from airflow_etl_craft.audit import ActionName
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.operators.peers import UNKNOWN, Peer, Peers
from airflow_etl_craft.shared import DEFAULT_WRITER_COLUMN, SharedOptions
from airflow_etl_craft.sqltext import Condition
from airflow_etl_craft.tables.ownership import ByColumn, ByCondition, Ownership, Undeclared
from airflow_etl_craft.warehouses.base import Warehouse


def ownership_of(peers: Peers, *, clears: bool) -> Ownership:
    """`clears` says whether the task removes all of its writer's rows."""
    me, options = peers.me, peers.me.options
    refuse_mixed_sharing([me, *peers.writers])
    if options is None:
        if me.shared is False:
            return Ownership()
        if clears:
            _refuse_erasing([peer for peer in peers.writers if peer.action in audit.LOADERS])
        return Undeclared()
    by_default = options.uses_writer_column and options.writer_id is None
    if by_default:
        options = _with_default_id(options, peers)
    if clears:
        _refuse_twin_instances(me, peers.writers)
    if options.where is None:
        return owning(peers.db, options, by_default=by_default and me.action in audit.LOADERS)
    return _by_condition(options.where, me, peers)


def owning(db: Warehouse, options: SharedOptions, *, by_default: bool = False) -> Ownership:
    """Make an ownership that knows nothing of other tasks."""
    if options.where is not None:
        return ByCondition(Condition.read(options.where, db.sqlglot_dialect, "shared's where"), "", {}, set())
    db.catalog.check_name(options.column)
    return ByColumn(options.column, options.writer_id or audit.ADOPTED, by_default=by_default)


def _by_condition(text: str, me: Peer, peers: Peers) -> Ownership:
    dialect = peers.db.sqlglot_dialect
    where = Condition.read(text, dialect, "shared's where")
    wheres = {
        peer: Condition.read(peer.options.where, dialect, f"the where of task {peer}")
        for peer in peers.writers
        if peer.options and peer.options.where
    }
    words = {word for other in wheres.values() for word in other.words}
    if me.action not in audit.LOADERS:
        # A delete names its keys, so it may reach across its own DAG's partitions, as to expire old days.
        return ByCondition(where, me.task_id, {}, set(), words, reaches_across=True)
    loaders = [peer for peer in peers.writers if peer.action in audit.LOADERS]
    fixed = (peer for peer in loaders if peer in wheres and not peer.shared_is_templated)
    rivals = {str(peer): wheres[peer] for peer in fixed if wheres[peer].text != where.text}
    return ByCondition(where, me.task_id, rivals, {peer.task_id for peer in loaders} - {me.task_id}, words)


def refuse_mixed_sharing(writers: list[Peer]) -> None:
    ways: dict[str, list[str]] = {}
    for peer in writers:
        if peer.shared is not UNKNOWN:
            ways.setdefault(_way_of_sharing(peer, writers), []).append(repr(peer.task_id))
    if len(ways) > 1:
        found = "; ".join(f"{way}: {', '.join(dict.fromkeys(tasks))}" for way, tasks in ways.items())
        raise DefinitionError(
            f"the DAG's writers of this table disagree on how it is shared ({found}). "
            "Give them all the same kind of shared=."
        )


def _way_of_sharing(peer: Peer, writers: list[Peer]) -> str:
    if peer.options is None:
        return "unshared"
    if not peer.options.uses_writer_column:
        return "by where"
    return f"by column {_writer_column(peer, writers).lower()!r}"


def _writer_column(peer: Peer, writers: list[Peer]) -> str:
    """A delete that says only ``shared=True`` follows the task that loads the table."""
    loaders = [w.options for w in writers if w.action in audit.LOADERS and w.options]
    if peer.action is ActionName.DELETE_ROWS and peer.options == SharedOptions() and loaders:
        return loaders[0].column
    return peer.options.column if peer.options else DEFAULT_WRITER_COLUMN


def _with_default_id(options: SharedOptions, peers: Peers) -> SharedOptions:
    me, dag_id = peers.me, peers.operator.dag_id
    if me.map_index >= 0:
        raise DefinitionError(
            "a mapped task must name its writer, because map indexes move between runs. "
            "Give each instance its own writer_id or where in shared=."
        )
    if me.action is not ActionName.DELETE_ROWS:
        return replace(options, writer_id=f"{dag_id}.{me.task_id}")
    ids = {
        (peer.options.writer_id or f"{dag_id}.{peer.task_id}") if peer.options else f"(whatever {peer} is given)"
        for peer in peers.writers
        if peer.action in audit.LOADERS
    }
    if len(ids) != 1 or any(peer.shared is UNKNOWN for peer in peers.writers):
        found = f"several writers ({', '.join(sorted(ids))})" if ids else "no writer"
        raise DefinitionError(
            f"the DAG has {found} of this table, so whose rows to delete is unclear. Pass shared={{'writer_id': ...}}."
        )
    return SharedOptions(_writer_column(me, peers.writers), ids.pop())


def _refuse_erasing(loaders: list[Peer]) -> None:
    if loaders:
        raise DefinitionError(
            f"this would erase the rows of {', '.join(map(str, loaders[:10]))}, which the DAG also loads into "
            f"this table. {Undeclared.remedy}"
        )


def refuse_one_watermark_for_several(peers: Peers) -> None:
    me = peers.me
    if twins := [peer for peer in peers.writers if peer.task_id == me.task_id and peer.options == me.options]:
        raise DefinitionError(
            f"instance {twins[0]} of this mapped task loads the same rows, and map indexes move between runs, so "
            "neither would know its own watermark. Give each instance its own writer_id or where in shared=."
        )


def _refuse_twin_instances(me: Peer, others: list[Peer]) -> None:
    if twins := [peer for peer in others if peer.task_id == me.task_id and peer.options == me.options]:
        raise DefinitionError(
            f"instance {twins[0]} of this mapped task has the same {me.options}, so each would erase the "
            "other's rows. Give each instance its own writer_id or where."
        )
