"""Groups reports into sightings. The result depends only on the records, not on their order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, product

from wingline.fleet.incident.matching import Report, are_reports_distinct
from wingline.fleet.incident.records import LinkBody, MarkBody, Record, SourceBody

MAX_GROUP_SIZE = 64
"""No automatic link makes a sighting of more reports."""

_FIRST_FOOTAGE_NUMBER = 101  # A lower one could displace a drone that joins later.
_LINK_ORDER = ("tracked", "merged", "matched")


@dataclass(eq=False)
class ReportGroup:
    """One sighting. The first report gives it its number."""

    reports: list[Report]
    marks: list[Record[MarkBody]]

    def can_match(self, other: ReportGroup) -> bool:
        return (
            not (self.marks and other.marks)
            and len(self.reports) + len(other.reports) <= MAX_GROUP_SIZE
            and not any(
                are_reports_distinct(*pair) for pair in product(self.reports, other.reports)
            )
        )


def group_reports(
    reports: Sequence[Report],
    links: Sequence[Record[LinkBody]],
    marks: Sequence[Record[MarkBody]],
) -> list[ReportGroup]:
    """Apply the links by authority and age. Skip an automatic one that contradicts the others."""
    groups = {report.key: ReportGroup([report], []) for report in reports}
    for mark in marks:
        groups[mark.body.report].marks.append(mark)
    links = [link for link in links if {link.body.survivor, link.body.absorbed} <= groups.keys()]
    separations = [link.body for link in links if link.body.type not in _LINK_ORDER]
    joins = [link for link in links if link.body.type in _LINK_ORDER]
    for link in sorted(joins, key=lambda j: (_LINK_ORDER.index(j.body.type), j.time_s, j.key)):
        survivor, absorbed = groups[link.body.survivor], groups[link.body.absorbed]
        if survivor is absorbed or (
            link.body.type == "tracked" and survivor.marks and absorbed.marks
        ):
            continue
        if link.body.type == "matched":
            pair = {survivor, absorbed}
            is_separated = any(
                {groups[s.survivor], groups[s.absorbed]} == pair for s in separations
            )
            if is_separated or not survivor.can_match(absorbed):
                continue
        if link.body.type != "merged" and absorbed.marks:  # The operator knows this number.
            survivor, absorbed = absorbed, survivor
        survivor.reports += absorbed.reports
        survivor.marks += absorbed.marks
        groups |= dict.fromkeys([report.key for report in absorbed.reports], survivor)
    for group in (result := list(dict.fromkeys(groups.values()))):
        group.marks.sort(key=lambda mark: (mark.revision, mark.key))
    return result


def assign_source_numbers(sources: Sequence[Record[SourceBody]]) -> Mapping[str, SourceBody]:
    """Give each source its number or, if an earlier one has that, the lowest unused number.

    Footage, which has the number 0, gets one outside the usual range of drones.
    """
    assigned: dict[str, SourceBody] = {}
    for source in sorted(sources, key=lambda record: (record.time_s, record.key)):
        used = {body.number for body in assigned.values()}
        number = source.body.number
        if number in used:
            candidates = count(1 if number else _FIRST_FOOTAGE_NUMBER)
            number = next(candidate for candidate in candidates if candidate not in used)
        assigned[source.key] = source.body.model_copy(update={"number": number})
    return assigned
