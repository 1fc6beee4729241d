"""The kinds of panel that the dashboards use, made with Grafana's Foundation SDK."""

from typing import TypeVar

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, statetimeline, table, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
HOST_URL = "/d/gpuvitals-host?var-instance=${__data.fields.instance}&${datasource:queryparam}&${__url_time_range}"
HEADINGS = {"instance": "Host", "gpu": "GPU", "name": "Model", "uuid": "UUID", "alertname": "Alert"}

Panel = stat.Panel | timeseries.Panel | table.Panel | statetimeline.Panel
P = TypeVar("P", stat.Panel, timeseries.Panel, table.Panel, statetimeline.Panel)


def query(expression: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).expr(expression).ref_id("A")


def titled(panel: P, title: str, unit: str, about: str) -> P:
    return panel.title(title).description(about).datasource(SOURCE).unit(unit)


def colours(first: str, *steps: tuple[float, str]) -> dashboard.ThresholdsConfig:
    thresholds = [model.Threshold(None, first), *(model.Threshold(value, colour) for value, colour in steps)]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(thresholds)


def figure(title: str, unit: str, expression: str, about: str = "", *, fault: bool = False) -> Panel:
    """One present value; a count of faults is red from 1 on."""
    return (
        titled(stat.Panel(), title, unit, about)
        .span(4)
        .height(4)
        .with_target(query(expression).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(options.BigValueGraphMode.NONE)
        .thresholds(colours("green", (1, "red")) if fault else colours("text"))
    )


def graph(
    title: str, unit: str, lines: dict[str, str], about: str = "", *, stack: bool = False, span: int = 8
) -> Panel:
    """`lines` maps each legend to its query."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST)
    panel = (
        titled(timeseries.Panel(), title, unit, about)
        .span(span)
        .height(8)
        .legend(legend.placement(options.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI).sort(options.SortOrder.DESCENDING))
        .show_points(options.VisibilityMode.NEVER)
        .axis_soft_min(0)
    )
    if unit == "percentunit":
        panel.axis_soft_max(1)
    if stack:
        panel.stacking(common.StackingConfig().mode(options.StackingMode.NORMAL)).fill_opacity(40)
    for letter, (name, expression) in zip("ABCDEFGH", lines.items(), strict=False):
        panel.with_target(query(expression).range().ref_id(letter).legend_format(name))
    return panel


def listing(
    title: str, expression: str, value: tuple[str, str] | None, about: str = "", *, rising: bool = False, span: int = 12
) -> Panel:
    """A row for each series, whose host is a link. `value` is the heading and unit of the last column."""
    heading, unit = value or ("Value", "none")
    columns = {"excludeByName": {"Time": True, "Value": value is None}, "renameByName": {**HEADINGS, "Value": heading}}
    link = model.DynamicConfigValue("links", [{"title": "Open this host", "url": HOST_URL}])
    return (
        titled(table.Panel(), title, "string", about)
        .span(span)
        .height(8)
        .with_target(query(expression).instant().format(PromQueryFormat.TABLE))
        .with_transformation(model.DataTransformerConfig("organize", options=columns))
        .override_by_name("Host", [link])
        .override_by_name(heading, [model.DynamicConfigValue("unit", unit)])
        .sort_by([common.TableSortByFieldState().display_name(heading).desc(not rising)])
        .no_value("none")
    )


def states(title: str, legend: str, expression: str, good: str, bad: str, about: str = "") -> Panel:
    """A band for each series, which is `good` at 1 and `bad` at 0."""
    names = {"1": model.ValueMappingResult(good, "green"), "0": model.ValueMappingResult(bad, "red")}
    return (
        titled(statetimeline.Panel(), title, "none", about)
        .span(12)
        .height(8)
        .with_target(query(expression).range().legend_format(legend))
        .mappings([model.ValueMap(names)])
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("text"))
    )


def choice(name: str, label: str, series: str, *, many: bool = True) -> dashboard.QueryVariable:
    """A variable over the values of the label `name`. "All" also matches series that lack the label."""
    variable = (
        dashboard.QueryVariable(name)
        .label(label)
        .datasource(SOURCE)
        .query(f"label_values({series}, {name})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
    )
    if many:
        variable.multi(True).include_all(True).all_value(".*").current(model.VariableOption(True, ["All"], ["$__all"]))
    return variable


def board(
    title: str, since: str, variables: list[dashboard.QueryVariable], rows: dict[str, list[Panel]]
) -> model.Dashboard:
    others = dashboard.DashboardLink("gpuvitals").type(model.DashboardLinkType.DASHBOARDS).tags(["gpuvitals"])
    built = (
        dashboard.Dashboard(f"gpuvitals / {title}")
        .uid(f"gpuvitals-{title.split()[0].lower()}")
        .tags(["gpuvitals"])
        .time(f"now-{since}", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    )
    for variable in variables:
        built.with_variable(variable)
    for number, (row, panels) in enumerate(rows.items(), start=1):
        built.with_row(dashboard.Row(row).id(100 * number))
        for position, panel in enumerate(panels, start=1):
            built.with_panel(panel.id(100 * number + position))
    return built.build()
