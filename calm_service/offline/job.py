"""Running a pipeline over files, so that the output appears whole and finished work is kept."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from calm_service.errors import CalmError, InputError, quoted
from calm_service.files.reading import naming_file
from calm_service.files.sources import Source
from calm_service.files.writers import Form, TableWriter, common_schema, open_writer
from calm_service.format.file import atomic_write
from calm_service.offline.destination import SCORES, Target
from calm_service.offline.manifest import ManifestEntry, publish, read_manifest
from calm_service.offline.pipeline import Pipeline
from calm_service.offline.rejects import no_rejects
from calm_service.offline.summary import JobSummary
from calm_service.offline.workspace import Workspace, flush, open_workspace, part_key

_PART = Form("arrow")
_HIDDEN = ".calm-partial"


@dataclass(frozen=True)
class FileJob:
    pipeline: Pipeline
    sources: Sequence[Source]
    rejects: Target | None
    progress: Callable[[Source, float], None]

    def to_file(self, target: Target) -> JobSummary:
        if target.is_stream:
            return self._checked(self._in_one_go(target, target.stream()))
        hidden = target.path.with_name(f".{target.path.name}{_HIDDEN}")
        with _naming_output(target.name), open_workspace(hidden) as workspace:
            draft = workspace.rows("all")
            if len(self.sources) == 1:
                workspace.keep_only(set())
                total = self._in_one_go(target, draft)
            else:
                total = self._by_parts(target, workspace, draft)
            self._checked(total, workspace)
            flush(draft)
            draft.replace(target.path)
        return total

    def to_folder(
        self, name: str, targets: Sequence[Target], passed: Sequence[Source]
    ) -> JobSummary:
        folder = Path(name).resolve()
        # A folder that is there may be a mount point, from beside which nothing can be renamed.
        hidden = folder.with_name(f".{folder.name}{_HIDDEN}")
        if folder.exists() and not hidden.exists():
            hidden = folder / _HIDDEN
        with _naming_output(name), open_workspace(hidden) as workspace:
            before = read_manifest(folder, workspace)
            paths = [folder / Path(target.name).relative_to(name) for target in targets]
            for source, target, path in zip(self.sources, targets, paths, strict=True):
                if (old := before.get(path)) and not old.is_from(source):
                    raise InputError(
                        f"{target.name} holds the results of {old.input or old.origin}, which "
                        f"those of {source.name} would replace: remove it, or name another folder"
                    )
                if not old and not target.may_replace(SCORES):
                    raise InputError(
                        f"{target.name} holds no scores, and those of {source.name} would "
                        "replace it: remove it, or name another folder"
                    )
            keys = [self._key(s, t.form) for s, t in zip(self.sources, targets, strict=True)]
            workspace.keep_only(set(keys))
            # Rejected rows are not kept with the output, so their file is scored again.
            standing = {(p, e.key): e.summary for p, e in before.items() if not e.summary.rejected}
            entries, total = {}, JobSummary()
            for source, target, path, key in zip(self.sources, targets, paths, keys, strict=True):
                summary = self._part(
                    source, key, target.form, workspace, standing.get((path, key)), in_folder=True
                )
                entries[path] = ManifestEntry(source.origin, key, summary, source.place)
                total += summary
            with self._rejects_writer() as rejects:
                for key in keys:
                    _copy(workspace.rejects(key), rejects)
            self._checked(total, workspace)
            total += publish(folder, workspace, entries, before, passed)
        return total + _escapes(rejects)

    def _checked(self, total: JobSummary, workspace: Workspace | None = None) -> JobSummary:
        """A job that scores nothing has failed, and leaves only its rejects."""
        if self.rejects and total.rejected and not total.rows:
            if workspace:
                workspace.keep_only(set())
            columns = ", ".join(map(quoted, total.rejected_by))
            cause = f", for {columns}" if columns else ""
            raise InputError(f"every row was rejected{cause}: {self.rejects.name} says why")
        return total

    def _in_one_go(self, target: Target, file: Path | int) -> JobSummary:
        total = JobSummary()
        with (
            self._rejects_writer() as rejects,
            _naming_output(target.name),
            open_writer(file, target.form) as output,
        ):
            for source in self.sources:
                total += self.pipeline.run(source, output, rejects, self.progress)
        return total + _escapes(output, rejects)

    def _by_parts(self, target: Target, workspace: Workspace, draft: Path) -> JobSummary:
        keys = [self._key(source, _PART) for source in self.sources]
        workspace.keep_only(set(keys))
        total = JobSummary()
        for source, key in zip(self.sources, keys, strict=True):
            total += self._part(source, key, _PART, workspace)
        with (
            self._rejects_writer() as rejects,
            _naming_output(target.name),
            open_writer(draft, target.form) as output,
        ):
            schemas = [_schema(workspace.rows(key)) for key in keys]
            output.write(pa.Table.from_batches([], common_schema(schemas)))
            for source, key in zip(self.sources, keys, strict=True):
                with naming_file(source.name):
                    _copy(workspace.rows(key), output)
                _copy(workspace.rejects(key), rejects)
        return total + _escapes(output, rejects)

    def _key(self, source: Source, form: Form) -> str:
        pipeline = self.pipeline
        model = (pipeline.scorer.identity, pipeline.scorer.request)
        return part_key(
            source, (model, pipeline.input.options, pipeline.keep, bool(self.rejects), form)
        )

    def _part(
        self,
        source: Source,
        key: str,
        form: Form,
        workspace: Workspace,
        standing: JobSummary | None = None,
        in_folder: bool = False,
    ) -> JobSummary:
        """Score a source into the workspace, unless that has been done."""
        if done := workspace.finished(key) or standing:
            self.progress(source, 1.0)
            return replace(done, resumed_files=1, resumed_rows=done.rows)
        with ExitStack() as files:
            output = files.enter_context(open_writer(workspace.rows(key), form))
            rejects = None
            if self.rejects:
                rejects = files.enter_context(open_writer(workspace.rejects(key), _PART))
            summary = self.pipeline.run(source, output, rejects, self.progress, in_folder)
        summary += _escapes(output)
        workspace.finish(key, summary)
        return summary

    @contextmanager
    def _rejects_writer(self) -> Iterator[TableWriter | None]:
        if (target := self.rejects) is None:
            yield None
            return
        with _naming_output(target.name), ExitStack() as files:
            file: Path | int
            if target.is_stream:
                file = target.stream()
            else:
                target.path.parent.mkdir(parents=True, exist_ok=True)
                file = files.enter_context(atomic_write(target.path))
            writer = files.enter_context(open_writer(file, target.form))
            writer.write(no_rejects(self.pipeline.input.selection.wanted))
            yield writer


def _schema(part: Path) -> pa.Schema:
    with pa.OSFile(str(part)) as file:
        return pa.ipc.open_file(file).schema


def _copy(part: Path, writer: TableWriter | None) -> None:
    if writer is None or not part.exists() or not part.stat().st_size:
        return
    with pa.OSFile(str(part)) as file:
        reader = pa.ipc.open_file(file)
        writer.write(pa.Table.from_batches([], reader.schema))
        for i in range(reader.num_record_batches):
            writer.write(pa.Table.from_batches([reader.get_batch(i)]))


def _escapes(*writers: TableWriter | None) -> JobSummary:
    return JobSummary(escaped=sum(writer.escaped for writer in writers if writer))


@contextmanager
def _naming_output(name: str) -> Iterator[None]:
    """A full disk, for one. The readers turn their own failures into `InputError`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except pa.ArrowNotImplementedError as error:  # For a kept column of a rare type.
        raise CalmError(f"{name} cannot be written: {error}") from None
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise CalmError(f"{name} cannot be written: {reason}") from None
