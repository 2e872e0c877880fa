import logging

from wingline.runtime.log_format import RateLimitFilter


def test_repeated_log_statement_is_rate_limited_and_counted():
    rate_limit = RateLimitFilter()

    def filter_record(time_s, line_number=1):
        record = logging.makeLogRecord({"created": time_s, "lineno": line_number})
        return record if rate_limit.filter(record) else None

    assert sum(bool(filter_record(index / 10)) for index in range(100)) == 20
    assert filter_record(10, line_number=2)
    assert "80 similar lines" in filter_record(61).note
