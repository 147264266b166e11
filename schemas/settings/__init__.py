"""Every setting, by the table of freshrank.toml that it stands in."""

from pathlib import Path

from msgspec import field

from freshrank.schemas.settings.archive import ArchiveSettings
from freshrank.schemas.settings.ctr import CtrSettings
from freshrank.schemas.settings.data import DataSettings
from freshrank.schemas.settings.learn import LearnSettings
from freshrank.schemas.settings.live import (
    FeedbackSettings,
    InterestSettings,
    StreamSettings,
)
from freshrank.schemas.settings.log import LogSettings
from freshrank.schemas.settings.ranker import RankerSettings
from freshrank.schemas.settings.section import Section
from freshrank.schemas.settings.selection import FatigueSettings, SelectSettings
from freshrank.schemas.settings.serve import ServeSettings
from freshrank.schemas.settings.services import KafkaSettings, RedisSettings, SparkSettings
from freshrank.schemas.settings.training import ModelSettings, RecallSettings, TrainSettings


class Settings(Section, frozen=True):
    home: str = "~/.freshrank"
    kafka: KafkaSettings = field(default_factory=KafkaSettings)
    redis: RedisSettings = field(default_factory=RedisSettings)
    spark: SparkSettings = field(default_factory=SparkSettings)
    data: DataSettings = field(default_factory=DataSettings)
    interest: InterestSettings = field(default_factory=InterestSettings)
    feedback: FeedbackSettings = field(default_factory=FeedbackSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    ctr: CtrSettings = field(default_factory=CtrSettings)
    recall: RecallSettings = field(default_factory=RecallSettings)
    models: ModelSettings = field(default_factory=ModelSettings)
    stream: StreamSettings = field(default_factory=StreamSettings)
    serve: ServeSettings = field(default_factory=ServeSettings)
    fatigue: FatigueSettings = field(default_factory=FatigueSettings)
    select: SelectSettings = field(default_factory=SelectSettings)
    learn: LearnSettings = field(default_factory=LearnSettings)
    archive: ArchiveSettings = field(default_factory=ArchiveSettings)
    ranker: RankerSettings = field(default_factory=RankerSettings)
    log: LogSettings = field(default_factory=LogSettings)

    @property
    def home_path(self) -> Path:
        return Path(self.home).expanduser().absolute()

    @property
    def models_uri(self) -> str:
        return self.models.dir or str(self.home_path / "models")

    @property
    def archive_uri(self) -> str:
        return self.archive.dir or str(self.home_path / "archive")

    @property
    def work_uri(self) -> str:
        return self.data.work_dir or str(self.home_path / "work")
