"""``@task.scd2_merge`` and its siblings: the function returns the SELECT."""

from collections.abc import Callable
from typing import Any

from airflow.sdk import Context
from airflow.sdk.bases.decorator import DecoratedOperator, TaskDecorator, task_decorator_factory

from airflow_etl_craft import operators
from airflow_etl_craft.errors import DefinitionError
from airflow_etl_craft.operators import SqlActionOperator, arguments
from airflow_etl_craft.operators.base import with_run_key

_UNTIL_CALLED = "-- the task's function returns the SELECT"


def _decorator(operator: type[SqlActionOperator]) -> Callable[..., TaskDecorator]:
    name = f"@task.{operator.action.lower()}"

    class Decorated(DecoratedOperator, operator):  # type: ignore[valid-type, misc]
        custom_operator_name = name
        template_fields = (*DecoratedOperator.template_fields, *operator.template_fields)
        template_fields_renderers = DecoratedOperator.template_fields_renderers | operator.template_fields_renderers
        overwrite_rtif_after_execution = True  # so that the UI shows the SELECT that ran

        def __init__(self, **kwargs: Any) -> None:
            super().__init__(sql=_UNTIL_CALLED, **kwargs)

        def execute(self, context: Context) -> Any:
            sql = self.python_callable(
                *self.op_args, **self.determine_kwargs({**with_run_key(context), **self.op_kwargs})
            )
            if not isinstance(sql, str):
                raise DefinitionError(f"{self.action} {self.table}: the function returned {sql!r}. Return a SELECT.")
            self.sql = sql
            # Text that Python built may hold data, so only a file is rendered as a template.
            if arguments.is_sql_file(sql):
                self.sql = self.render_template(sql, context)
            return operator.execute(self, context)

    Decorated.__name__ = Decorated.__qualname__ = f"_Decorated{operator.__name__}"

    def decorator(python_callable: Callable[..., str] | None = None, **kwargs: Any) -> TaskDecorator:
        return task_decorator_factory(
            python_callable, multiple_outputs=True, decorated_operator_class=Decorated, **kwargs
        )

    decorator.__doc__ = f"``{name}``: a `{operator.__name__}` whose function returns the SELECT."
    return decorator


create_table = _decorator(operators.CreateTableOperator)
create_view = _decorator(operators.CreateViewOperator)
setup_table = _decorator(operators.SetupTableOperator)
overwrite_table = _decorator(operators.OverwriteTableOperator)
append_table = _decorator(operators.AppendTableOperator)
scd1_merge = _decorator(operators.Scd1MergeOperator)
scd2_merge = _decorator(operators.Scd2MergeOperator)
delete_rows = _decorator(operators.DeleteRowsOperator)
