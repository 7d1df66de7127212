"""What `forking` loads once for all its processes."""

import app.cli
import app.kit.database.postgres
import app.kit.words
from tests.support import no_sampling, remembered_vectors

app.kit.words.words("warm 热身")
remembered_vectors.install()
no_sampling.install()
