"""`spark.read`."""

from pyspark.sql.connect import proto, readwriter
from pyspark.sql.connect.dataframe import DataFrame
from pyspark.sql.connect.plan import CachedRelation, LogicalPlan


class DataFrameReader(readwriter.DataFrameReader):
    """Opens its source at once, as classic PySpark does: a missing path raises from `read`."""

    def _df(self, plan: LogicalPlan) -> DataFrame:
        client = self._client.client
        command = proto.Command()
        command.sql_command.input.CopyFrom(plan.plan(client))
        _, properties, _ = client.execute_command(command)
        return DataFrame(CachedRelation(properties["sql_command_result"]), self._client)
