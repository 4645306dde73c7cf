"""Our `Model` as MLServer runs it. It is imported in MLServer's own environment."""

from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse

import calm_service as calm


class CalmRuntime(MLModel):
    async def load(self) -> bool:
        self._model = calm.load(self.settings.parameters.uri)
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        prediction = self._model.predict(NumpyCodec.decode_input(payload.inputs[0]))
        outputs = [NumpyCodec.encode_output("prediction", prediction)]
        return InferenceResponse(model_name=self.name, outputs=outputs)
