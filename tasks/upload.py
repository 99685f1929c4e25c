"""The commit, and before it the upload if the output is in a bucket. Counts as part of the merge stage."""

from collections import defaultdict

from tokenmill.engine.output import commit
from tokenmill.engine.remote.output import STAGING, RemoteJournal, Uploaded, cut_into_pieces, upload_piece
from tokenmill.tasks.conductor import Conductor
from tokenmill.tasks.step import Call, Step


def deliver(conductor: Conductor, journal: commit.Journal) -> None:
    """Make the staged files the output."""
    session, folders = conductor.session, conductor.job.folders
    if session.remote is None:
        session.confirm()
        commit.commit(folders, journal)
        return
    staged = session.remote.bucket.list(STAGING)
    upload = Step(
        "merge",
        upload_piece,
        Uploaded,
        per_folder=True,
        still_holds=lambda job, uploaded: staged.get(uploaded.name, "") == uploaded.stamp,
    )
    pieces = list(cut_into_pieces(folders, journal))
    stamps: dict[str, dict[str, str | None]] = defaultdict(dict)
    session.reporter.begin("Uploading", sum(piece.size for piece in pieces))
    for piece, uploaded in upload.map(
        conductor, pieces, lambda piece: Call(f"upload {piece.path} from byte {piece.start}", (piece,), piece.name)
    ):
        stamps[piece.path][piece.name] = uploaded.stamp
        session.reporter.advance(piece.size)
    session.remote.commit(RemoteJournal(journal, stamps))
