"""The table that these stories share, and short ways to give it code."""

STOCK = """
create table stock(id int primary key, qty int, state text, note text, sold int);
insert into stock values (1, 50, 'new', 'a', 0), (2, 50, 'new', 'b', 0);
create table log(entry jsonb);"""
ADD = "update stock set qty = qty + 100 where id = 1"
HOLD = "update stock set state = 'held' where id = 1"


def plpgsql(signature, body, declare=""):
    return f"create or replace function {signature} language plpgsql as $f$ declare {declare} begin {body}; end $f$;"


def trigger(when, body, declare="", clause="for each row"):
    function = plpgsql("fired() returns trigger", body, declare)
    return f"{function} create trigger fired {when} on stock {clause} execute function fired();"


def judged(told, agent=1):
    """The status or, for a drift, its kind. What is ready must give the twin's rows."""
    status = told.undo()
    told.is_as_if(*([agent] if status == "ready" else []))
    return told.plan.verdicts[0].conflict_kind if status == "drift" else status
