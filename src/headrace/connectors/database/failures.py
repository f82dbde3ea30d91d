"""The errors of a database."""

from headrace.errors import Code, ProjectError, RunError


def write_failed(table: object, cause: object, hint: str = "Remove the cause and run again.") -> RunError:
    return RunError(Code.WRITE_FAILED, f"Could not write '{table}': {cause}", hint)


def cannot_hold(column: str, detail: str, hint: str = "Cast the column in the pipeline, or leave it out.") -> RunError:
    outline = f"The sink cannot hold the column '{column}' as it is"
    return RunError(Code.LOSSY_WRITE, f"{outline}: {detail}.", hint).outlined(f"{outline}.")


def conflict(table: object) -> RunError:
    message = f"Another run changed {table} while this one was reading, so this one wrote nothing there."
    return RunError(Code.CONFLICT, message, "Run again; it goes on from what the other run loaded.")


def still_referenced(table: object, cause: str) -> RunError:
    """The error for a write that a foreign key stands in the way of."""
    hint = "Use the mode 'merge' by the referenced key, without a full refresh: it updates rows and deletes none."
    return write_failed(table, f"{cause} Nothing was written.", hint)


def unreachable(server: object, cause: str) -> RunError:
    hint = "Check that the server is running, and the catalog's host, port, database, user and password."
    return RunError(Code.UNREACHABLE, f"Could not connect to {server}: {cause}", hint).outlined()


def bad_url(kind: str, product: str) -> ProjectError:
    form = f"{product.lower()}://USER@HOST:PORT/DATABASE"
    hint = f"Write {form}. A password follows USER and a colon, with @, / and % encoded."
    return ProjectError(Code.BAD_SETTING, f"'url' of a {kind} catalog is not a {product} URL.", hint)
