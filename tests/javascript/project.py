"""A user's Node project in a test's folder."""

from psycopg.conninfo import conninfo_to_dict

from tests import node


def tcp_url(dsn):
    parts = conninfo_to_dict(dsn)
    host = "127.0.0.1" if parts["host"].startswith("/") else parts["host"]
    password = f":{parts['password']}" if "password" in parts else ""
    return f"postgresql://{parts['user']}{password}@{host}:{parts['port']}/{parts['dbname']}"


def pg_variables(dsn):
    """Unlike a URL, these can name a socket's folder to every driver."""
    return {f"PG{name.upper()}".replace("DBNAME", "DATABASE"): value for name, value in conninfo_to_dict(dsn).items()}


def link_packages(folder, without=()):
    """Lend the project the packages of js/test. With node --preserve-symlinks it sees only these."""
    (folder / "node_modules").mkdir(exist_ok=True)
    for package in node.installed(node.TESTS).iterdir():
        if package.name not in without:
            (folder / "node_modules" / package.name).symlink_to(package)


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
