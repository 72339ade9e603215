from datetime import UTC, datetime, timedelta

import pytest

from gmonk.database import connect, scalar
from gmonk.errors import UsageError
from gmonk.inspect.times import moment


def test_times_are_in_the_users_own_zone_and_date_order(database):
    with connect(database, options="-c TimeZone=Asia/Tokyo -c DateStyle=German,DMY") as conn:
        assert moment(conn, "2025-03-01 14:00") == datetime(2025, 3, 1, 5, tzinfo=UTC)
        assert moment(conn, "01.03.2025 14:00+01") == datetime(2025, 3, 1, 13, tzinfo=UTC)
        assert moment(conn, "14:00") == moment(conn, "today") + timedelta(hours=14)
        assert moment(conn, "infinity").year == 9999
        assert scalar(conn, "SHOW TimeZone") == "UTC"


def test_ages_count_back_from_now_and_nonsense_is_refused(database):
    with connect(database) as conn:
        for text, seconds in {"15m": 900, "1h30m": 5400, "2 days ago": 172800, "0.5s": 0.5}.items():
            assert (datetime.now(UTC) - moment(conn, text)).total_seconds() == pytest.approx(seconds, abs=2)
        for text in ("soon", "", "15", "99999999999y"):
            with pytest.raises(UsageError, match="is not a time"):
                moment(conn, text)
