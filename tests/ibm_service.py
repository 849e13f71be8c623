"""IBM's real client, with its backends, Estimators and jobs, on a service in memory that runs the jobs on Aer."""

import json
from pathlib import Path

import numpy as np
import pytest
from qiskit_aer.primitives import EstimatorV2 as AerEstimator
from qiskit_ibm_runtime import IBMBackend, RuntimeEncoder, RuntimeJobV2
from qiskit_ibm_runtime.api.exceptions import RequestsApiError
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_ibm_runtime.utils.backend_decoder import configuration_from_server_data

QUEUED, DONE, CANCELLED = ({"status": status} for status in ("Queued", "Completed", "Cancelled"))
TOO_LONG = {"status": "Cancelled", "reason": "Ran too long", "reason_code": 1305}
MAX_POLLS = 1_000
LOST = RequestsApiError("Connection reset")


def failed(code, reason):
    return {"status": "Failed", "reason": reason, "reason_code": code}


class Service:
    """It stands in for ``QiskitRuntimeService`` and for its HTTP client.

    :param answers: to the status requests, in turn: a job's state, or an error to raise. The last one is repeated.
    :ivar programs: the jobs as they were submitted.
    :ivar sent: for each job that has run, its circuits with their angles.
    :ivar usage: the billed seconds by job id. That of any other job is still being calculated.
    """

    is_local = False

    def __init__(self, *answers, fractional=False):
        self.answers = list(answers or [DONE])
        self.sent, self.cancelled, self.programs = [], [], []
        self.usage = {}
        self.polls = 0
        fake = FakeManilaV2
        configuration, self.properties = (
            json.loads((Path(fake.dirname) / name).read_text()) for name in (fake.conf_filename, fake.props_filename)
        )
        if fractional:
            _add_fractional_gates(configuration, self.properties)
        configuration = configuration_from_server_data(configuration, use_fractional_gates=fractional)
        self.device = IBMBackend(configuration, self, self)
        self.device.options.use_fractional_gates = fractional
        self.device.name = "ibm_mock"

    def backend(self, name):
        assert name == self.device.name
        return self.device

    def _run(self, program_id, inputs, **_):
        self.programs.append((program_id, inputs))
        return self.job(f"job-{len(self.programs)}")

    def job(self, job_id):
        return RuntimeJobV2(self.device, self, job_id, self._program(job_id)[0], self)

    def _program(self, job_id):
        return self.programs[int(job_id.removeprefix("job-")) - 1]

    # The requests of the HTTP client.

    def backend_properties(self, *_, **__):
        return json.loads(json.dumps(self.properties))

    def job_get(self, job_id, **_):
        self.polls += 1
        if self.polls > MAX_POLLS:
            pytest.fail(f"{job_id} would be waited for without end")
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        if isinstance(answer, BaseException):
            raise answer
        self.last = answer
        return {"state": answer}

    def job_cancel(self, job_id):
        if self.answers[0] == DONE:
            raise RequestsApiError("The job has ended", 409)
        self.cancelled.append(job_id)

    def job_metadata(self, job_id):
        seconds = self.usage.get(job_id, 0)
        status = "complete" if job_id in self.usage else "pending"
        return {"usage": {"status": status, "quantum_seconds": seconds, "qpu_charge_time_seconds": seconds}}

    def job_results(self, job_id):
        if self.last != DONE:
            return ""
        program_id, inputs = self._program(job_id)
        return self._estimate(inputs) if program_id == "estimator" else self._execute(inputs)

    def _estimate(self, inputs):
        """The server-side Estimator, with exact values."""
        pubs = [(pub.circuit, pub.observables, pub.parameter_values) for pub in inputs["pubs"]]
        self.sent += [pub.parameter_values.bind_all(pub.circuit).ravel().tolist() for pub in inputs["pubs"]]
        return json.dumps(AerEstimator().run(pubs).result(), cls=RuntimeEncoder)

    def _execute(self, inputs):
        """The Executor, to which the client-side Estimator sends its circuits. Older clients have neither."""
        from ibm_quantum_schemas.executor import version_2_0 as schema
        from qiskit_aer import AerSimulator
        from qiskit_ibm_runtime.fake_provider.executor.broadcast_sample import broadcast_sample
        from qiskit_ibm_runtime.fake_provider.executor.run_quantum_program import run_quantum_program
        from qiskit_ibm_runtime.options_models.simulator import SimulatorOptions
        from qiskit_ibm_runtime.quantum_program.params_converters import QUANTUM_PROGRAM_PARAMS_CONVERTERS

        converter = QUANTUM_PROGRAM_PARAMS_CONVERTERS[inputs["schema_version"]]
        model = converter.model.model_validate(inputs)
        program, _ = converter.decoder(model)
        for item in program.items:
            item.samplex.finalize()
            values = broadcast_sample(item.samplex, item.samplex_arguments, item.shape, np.random.default_rng(0))
            rows = values["parameter_values"].reshape(-1, item.circuit.num_parameters)
            self.sent.append([item.circuit.assign_parameters(row.tolist()) for row in rows])
        result = run_quantum_program(AerSimulator(), program, SimulatorOptions(seed_simulator=0))
        tensor = schema.models.CompressedTensorModel.from_numpy
        return schema.QuantumProgramResultModel(
            data=[{"results": {name: tensor(array) for name, array in item.items()}, "metadata": {}} for item in result],
            metadata={"chunk_timing": []},
            passthrough_data=model.quantum_program.passthrough_data,
            semantic_role=model.quantum_program.semantic_role,
        ).model_dump_json()


def _add_fractional_gates(configuration, properties):
    """RX and RZZ, calibrated as SX and CX are."""
    for name, like in (("rx", "sx"), ("rzz", "cx")):
        configuration["basis_gates"].append(name)
        configuration["supported_instructions"].append(name)
        gate = next(gate for gate in configuration["gates"] if gate["name"] == like)
        configuration["gates"].append(gate | {"name": name, "parameters": ["theta"]})
        properties["gates"] += [gate | {"gate": name} for gate in properties["gates"] if gate["gate"] == like]
