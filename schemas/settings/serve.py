"""How a worker listens."""

from freshrank.schemas.settings.live import Host, Port
from freshrank.schemas.settings.section import Count, Section


class ServeSettings(Section, frozen=True):
    max_batch: Count = 1000
    host: Host = "127.0.0.1"
    port: Port = 0  # 0: a free one
    api_key: str = ""
    admin_key: str = ""

    @property
    def key(self) -> str:
        """A key from a file often ends in a newline, which no header can carry."""
        return self.api_key.strip()
