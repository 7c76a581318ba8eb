"""Load balancers: unique names and ports, limits, draining and paging."""

from typing import Any

from moto.core.responses import ActionResult, EmptyResult
from moto.elbv2.models import elbv2_backends

from fleetform.sandbox.aws import limits
from fleetform.sandbox.aws.account import ID
from fleetform.sandbox.aws.layer import Layer, refusal

PAGING = "PageSize", "Marker", "NextMarker"
LISTENERS = 50
DELAY, USUAL_DELAY = "deregistration_delay.timeout_seconds", 300


class Balancers(Layer):
    @property
    def elb(self) -> Any:
        return elbv2_backends[ID][self.region]

    def create_load_balancer(self) -> Any:
        for balancer in self.elb.load_balancers.values():
            # AWS hands back the one of that name, whoever made it, if the settings agree.
            if balancer.name == self.params.get("Name"):
                if balancer.scheme != self.params.get("Scheme", "internet-facing"):
                    raise refusal("DuplicateLoadBalancerName", "That name is taken.")
                return ActionResult({"LoadBalancers": [balancer]})
        limits.check(self.account, "load balancers", len(self.elb.load_balancers) + 1)
        self.params.setdefault("Scheme", "internet-facing")
        self._checked_subnets()
        result = self.moto("create_load_balancer")
        self._map_subnets(result.result["LoadBalancers"][0])
        return result

    def set_subnets(self) -> ActionResult:
        """moto wants two zones, which only application balancers do."""
        [balancer] = self.elb.describe_load_balancers([self.params.get("LoadBalancerArn")], [])
        held = {subnet.availability_zone: subnet for subnet in balancer.subnets}
        for subnet, _ in self._checked_subnets() if self.is_strict else ():
            zone = subnet.availability_zone
            is_new = zone not in held and self.refuses_once("late-listings", subnet.id)
            if held.get(zone, subnet) is not subnet or is_new:
                message = f"The zone '{zone}' is already associated with the load balancer."
                raise refusal("InvalidConfigurationRequest", message)
        self._map_subnets(balancer)
        return ActionResult({"AvailabilityZones": balancer.availability_zones})

    def _checked_subnets(self) -> list[tuple[Any, list[Any]]]:
        mappings = [{"SubnetId": id_} for id_ in self.params.get("Subnets", [])]
        subnets = []
        for mapping in mappings + self.params.get("SubnetMappings", []):
            ids = [mapping["AllocationId"]] if "AllocationId" in mapping else []
            held = self.ec2.address_by_allocation(ids) if ids else []
            subnets.append((self.ec2.get_subnet(mapping["SubnetId"]), held))
        if len({subnet.availability_zone for subnet, _ in subnets}) < len(subnets):
            message = "A load balancer cannot be attached to multiple subnets in one zone"
            raise refusal("InvalidConfigurationRequest", message)
        return subnets

    def _map_subnets(self, balancer: Any) -> None:
        subnets = self._checked_subnets()
        balancer.subnets = [subnet for subnet, _ in subnets]
        # moto has no place for a balancer's addresses, and its serialiser tries this name first.
        balancer.AvailabilityZones = [
            {
                "ZoneName": subnet.availability_zone,
                "SubnetId": subnet.id,
                "LoadBalancerAddresses": [
                    {"IpAddress": each.public_ip, "AllocationId": each.id} for each in held
                ],
            }
            for subnet, held in subnets
        ]

    def create_target_group(self) -> Any:
        limits.check(self.account, "target groups", len(self.elb.target_groups) + 1)
        return self.moto("create_target_group")

    def modify_target_group_attributes(self) -> Any:
        """moto refuses the longest delay, which AWS allows."""
        longest = {"Key": DELAY, "Value": "3600"}
        if longest not in self.params.get("Attributes", []):
            return self.moto("modify_target_group_attributes")
        self.params["Attributes"].remove(longest)
        result = self.moto("modify_target_group_attributes")
        self.elb.target_groups[self.params["TargetGroupArn"]].attributes[DELAY] = longest["Value"]
        return result

    def create_listener(self) -> Any:
        [balancer] = self.elb.describe_load_balancers([self.params.get("LoadBalancerArn")], [])
        if any(each.port == self.params.get("Port") for each in balancer.listeners.values()):
            raise refusal("DuplicateListener", "A listener already exists on this port")
        if len(balancer.listeners) >= LISTENERS:
            raise refusal("TooManyListeners", "You've reached the limit on listeners")
        if self.params.get("Protocol") in ("TCP", "UDP"):
            self.params["SslPolicy"] = None
        return self.moto("create_listener")

    def add_tags(self) -> ActionResult:
        """moto stops at ten tags; AWS at fifty."""
        for arn in self.params.get("ResourceArns", []):
            self.elb._get_resource_by_arn(arn)
            self.elb.tagging_service.tag_resource(arn, self.params.get("Tags", []))
        return EmptyResult()

    def describe_tags(self) -> Any:
        arns = self.params.get("ResourceArns", [])
        if len(arns) > 20:
            raise refusal("ValidationError", "Only 20 resources can be described at a time")
        for arn in arns:
            self.elb._get_resource_by_arn(arn)
        return self.moto("describe_tags")

    def register_targets(self) -> Any:
        result = self.moto("register_targets")
        self.ec2.draining -= self._targets()
        self.ec2.registered |= dict.fromkeys(self._targets(), self.account.now)
        return result

    def deregister_targets(self) -> ActionResult:
        arn, draining = self.params.get("TargetGroupArn"), self.ec2.draining
        [group] = self.elb.describe_target_groups(None, [arn], [])
        targets = self._targets()
        if any(id_ not in group.targets for _, id_ in targets):
            raise refusal("InvalidTarget", "The target is not in the target group")

        def drained() -> None:
            for target in targets & draining:
                draining.remove(target)
                del group.targets[target[1]]

        draining |= targets
        # A rehearsal has no time for the real delay, so the usual one stands for one transition.
        delay = int(group.attributes.get(DELAY, USUAL_DELAY)) / USUAL_DELAY
        self.account.later(self.account.write["transition_time"] * max(1, delay), drained)
        return EmptyResult()

    def _targets(self) -> set[tuple[str, str]]:
        arn = self.params.get("TargetGroupArn")
        return {(arn, target["Id"]) for target in self.params.get("Targets", [])}

    def describe_target_health(self) -> ActionResult:
        arn = self.params.get("TargetGroupArn")
        descriptions = []
        for each in self.elb.describe_target_health(arn, self.params.get("Targets", [])):
            age = self.account.now - self.ec2.registered.get((arn, each.instance_id), 0)
            target = {"Target": {"Id": each.instance_id, "Port": each.port}}
            if (arn, each.instance_id) in self.ec2.draining:
                health = {"State": "draining", "Reason": "Target.DeregistrationInProgress"}
            elif age < self.account.settings.health_time:
                health = {"State": "initial", "Reason": "Elb.InitialHealthChecking"}
            elif self._fails_its_check(arn):
                health = {"State": "unhealthy", "Reason": "Target.FailedHealthChecks"}
            else:
                health = {}
            descriptions.append(target | {"TargetHealth": health} if health else each)
        return ActionResult({"TargetHealthDescriptions": descriptions})

    def _fails_its_check(self, arn: str) -> bool:
        group = self.elb.target_groups[arn]
        path = group.health_check_path if group.health_check_protocol != "TCP" else ""
        return not self.account.settings.failing_checks.isdisjoint(
            (path, str(group.health_check_port))
        )

    def describe_load_balancers(self) -> ActionResult:
        arns, names = self.params.get("LoadBalancerArns"), self.params.get("Names")
        return self._page("LoadBalancers", self.elb.describe_load_balancers(arns, names))

    def describe_target_groups(self) -> ActionResult:
        groups = self.moto("describe_target_groups").result["TargetGroups"]
        return self._page("TargetGroups", groups)

    def describe_listeners(self) -> ActionResult:
        return self._page("Listeners", self.moto("describe_listeners").result["Listeners"])

    def _page(self, key: str, items: list[Any]) -> ActionResult:
        return self.page(key, items, lambda item: item.arn, PAGING)

    def describe_account_limits(self) -> Any:
        result = self.moto("describe_account_limits")
        names = {"network-load-balancers": "load balancers", "target-groups": "target groups"}
        for limit in result.result["Limits"]:
            if limit["Name"] in names:
                limit["Max"] = limits.of(self.account.settings, names[limit["Name"]])
        return result
